"""Real Runs under seeded faults. `FAULT_RUNS=200 FAULT_SEED=7 pytest tests/faults` is the long form.

The seed fixes the Runs, their faults, and after which event each fault falls due. Where in the code it then strikes is
left to the machine, so a verdict never depends on that, and a failure prints the Run's record.
"""
