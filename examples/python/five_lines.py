import orchestrator

numbers = orchestrator.Input(content="3\n1\n2\n", to="numbers.txt")
spec = orchestrator.RunSpec(script=["sort numbers.txt > sorted.txt"], inputs=[numbers], outputs=["sorted.txt"])
print(orchestrator.run(spec).output("sorted.txt").read_text())
