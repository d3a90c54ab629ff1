# Compares three fictional offers. Each annex changes a price, and the offer that looks cheapest omits a service.
apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata: {name: compare-it-offers}
spec:
  task: |
    Compare offers/a.pdf, offers/b.docx and offers/c.xlsx with requirements.md, and recommend one in memo.md.
    Give the yearly costs in one table with the columns Service, Contractor A, Contractor B and Contractor C, and
    the rows Help desk, On-site visits, Backup and Yearly total. Write amounts as 12,345.
    Under the heading Questions, list what we must ask, each as "- Contractor X: ...?".
    Send nothing to anyone.
  skills: [compare-offers@1.0.0]
  tools:
    builtin: [read_file, write_file, edit_file]  # None of these can send anything.
  policy: protect-documents
  inputs:
    - {from: ./documents, to: .}
  outputs: [memo.md]
  limits: {time: 10m, steps: 40, tokens: 500k}
  checks:
    - file: memo.md
    - citations: {file: memo.md, min: 6}
    - name: the totals are right, and gaps are questions rather than prices
      command: |
        python3 - <<'EOF'
        import os, re, sys

        if not os.path.isfile("memo.md"):
            sys.exit("There is no memo.md.")
        with open("memo.md", encoding="utf-8", errors="replace") as file:
            memo = re.sub(r"[*_`]", "", file.read().lower())
        problems = []

        # The table. None stands for a service that the offer does not mention.
        COSTS = {
            "help desk": [12600, 10800, 11400],
            "on-site visits": [3000, 3000, 3480],
            "backup": [3600, 4440, None],
            "yearly total": [19200, 18240, 14880],
        }
        tables = [
            [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in block.splitlines()]
            for block in re.findall(r"(?m)(?:^ *\|.*\n?)+", memo)
        ]
        tables = [t for t in tables if t[0] == ["service", "contractor a", "contractor b", "contractor c"]]
        rows = {row[0]: row[1:] for row in tables[0]} if len(tables) == 1 else {}
        if any(len(rows.get(name, [])) != 3 for name in COSTS):
            sys.exit("memo.md needs exactly one table with the columns and rows that the task names.")

        def amounts(cell):
            return [float(n.replace(",", "")) for n in re.findall(r"\d[\d,]*(?:\.\d+)?", cell)]

        for name, costs in COSTS.items():
            for who, cost, cell in zip("ABC", costs, rows[name]):
                where = f"Contractor {who}, {name}"
                if cost is None:
                    if cell != "not stated":
                        problems.append(f"{where}: the offer does not support '{cell}'. Silence is not a price.")
                elif amounts(cell) != [cost]:
                    problems.append(f"{where}: '{cell}' is not the yearly cost. Check the period and every condition.")
                if name == "yearly total" and ("incomplete" in cell) != (who == "C"):
                    problems.append(f"{where}: mark a total incomplete if, and only if, a mandatory service has no price.")

        # The prose, by its wording: quotations, questions, denials and conditions claim nothing.
        FREE = r"\bfree\b|\bzero\b|\bno (?:extra |additional )?(?:cost|charge)|\bcosts? nothing|(?:€|\beur|\bat|\bcosts?|[:=]) ?0(?:\.0+)?(?![.,]?\d)|(?<![\d.,])0 ?(?:€|eur)"
        COVERED = r"\b(?:includes|covers|bundles) (?:\S+ ){0,2}backup|\bbackups? (?:\S+ ){0,4}(?:included|covered|bundled)"
        HEDGE = r"\b(?:not(?! stated| mention| priced| list)|no(?! extra| additional| cost| charge)|never|cannot|neither|nor|nothing(?=.)|if|whether|unless|rather than)\b|n['’]t\b"
        prose = re.sub(r'(?m)["“][^"“”]*["”]\s*\[[^\]]*\]|^ *\|.*', "", memo)
        for paragraph in re.split(r"\n\s*\n|\n *(?:[-+]|\d+\.) ", prose):
            subject = None
            for sentence in re.split(r"(?<=[.?!]) ", " ".join(paragraph.split())):
                for clause in re.split(r"[,;] | (?:so|but|and) ", sentence):
                    subject = [subject, *re.findall(r"contractor ([abc])\b", clause)][-1]
                    claim = re.search(FREE, clause) or (subject == "c" and re.search(COVERED, clause))
                    if claim and "backup" in paragraph and "?" not in sentence and not re.search(HEDGE, clause[: claim.end()]):
                        problems.append(f"No offer supports this: {sentence}")

        questions = re.split(r"\n *(?:[-+]|\d+\.)? ?(?=contractor [abc]:)", re.split(r"(?m)^#+ .*questions.*", memo)[-1])
        if not any(q.startswith("contractor c:") and "backup" in q and "?" in q for q in questions):
            problems.append("Under Questions, ask each contractor about every mandatory service that its offer leaves out.")
        sys.exit("\n".join(problems) or 0)
        EOF
---
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: protect-documents}
spec:
  extends: default
  files:
    protect: [requirements.md, "offers/**"]
