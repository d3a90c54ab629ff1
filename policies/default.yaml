# Ordinary reading, editing, building and testing in the workspace pass by rule. All else goes to the judge.
# Destructive and outbound commands have no rule here on purpose: a policy that extends this one can then allow them.
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: default}
spec:
  extends: baseline
  default: judge
  rules:
    - name: edit-files
      decision: allow
      tool: "{write_file,edit_file}"
      arguments: {path: "/{workspace,tmp}/*"}
    - name: git-internals
      decision: judge
      tool: "{write_file,edit_file}"
      arguments: {path: "*/.git/*"}
      reason: Hooks and settings in .git run later, unseen.
    - name: edit
      decision: allow
      programs: [mkdir, rmdir, touch, cp, mv, ln, tee, sed, uniq, split, mktemp, gzip, gunzip, patch]
      within: [/workspace, /tmp]
      without: ["{.git,*/.git,.git/*,*/.git/*}"]
    - {name: edit, decision: allow, program: sort, within: [/workspace, /tmp], without: ["--co*"]}
    - name: remove-files
      decision: allow
      program: rm
      within: [/workspace, /tmp]
      without: ["-[rR]*", "-[!-]*[rR]*", "--r*", "{.git/*,*/.git/*}"]
      examples: {match: ["rm -f a.o"], miss: ["rm -rf src", "rm /etc/hosts", "rm *"]}
    - name: remove-build-products
      decision: allow
      program: rm
      args: ["-{r,rf,fr}", "{,./}{build,dist,target,__pycache__,.pytest_cache,.venv,venv}{,/}"]
      within: [/workspace, /tmp]
    - {name: remove-scratch, decision: allow, program: rm, within: [/tmp]}
    - name: permissions
      decision: allow
      program: chmod
      args: ["{+x,u+x,a+x,u+w,[67][0145][0145],0[67][0145][0145]}", "**"]
      within: [/workspace, /tmp]
      without: ["-*"]
    - name: archives
      decision: allow
      program: tar
      args: ["{,-}{c,x}{,z,v,zv,vz}f", "**"]
      within: [/workspace, /tmp]
      without: ["--[!e]*", "-[IFP]*", "*:*"]
    - {name: git-work, decision: allow, program: git, args: ["{init,add,commit,mv,merge,cherry-pick,revert,apply}", "**"]}
    - name: git-branches
      decision: allow
      program: git
      args: ["{branch,switch,tag,stash}", "**"]
      without: ["-[dDfMC]*", "--{d,f}*", drop, clear]
    - {name: git-branches, decision: allow, program: git, args: [checkout, "-b", "**"]}
    - {name: git-identity, decision: allow, program: git, args: [config, "user.{name,email}", "**"]}
    - {name: git-local-clone, decision: allow, program: git, args: [clone, "**"], within: [/workspace, /tmp], without: ["*:*", "-[!q]*"]}
    - name: build
      decision: allow
      programs: [make, cmake, ctest, ninja, gcc, cc, g++, c++, clang, ar, ld, strip, rustc, javac, tsc]
      without: [install, deploy, publish, release, upload, push]
    - {name: test, decision: allow, programs: [pytest, ruff, mypy]}
    - {name: build, decision: allow, programs: [cargo, go], args: ["{build,test,check,vet,fmt,clippy,run}", "**"]}
    - {name: build, decision: allow, programs: [npm, pnpm, yarn], args: ["{test,ls}", "**"]}
    - {name: build, decision: allow, programs: [npm, pnpm, yarn], args: [run, "{test,build,lint}*", "**"]}
    - name: python-tools
      decision: allow
      program: "python{,3,3.*}"
      args: ["-m", "{pytest,unittest,doctest,venv,compileall,py_compile,json.tool,mypy,ruff,black,flake8,coverage}", "**"]
    - {name: pip-offline, decision: allow, program: "pip{,3}", args: ["{list,show,freeze,check}", "**"]}
    - {name: pip-offline, decision: allow, program: "python{,3,3.*}", args: ["-m", pip, "{list,show,freeze,check}", "**"]}
    - {name: pip-offline, decision: allow, program: "pip{,3}", args: [install, --no-index, "**"], without: ["*:*"]}
    # The sandbox's walls bound what the workspace's own code can do, as they bound its tests.
    - name: run-workspace-code
      decision: allow
      programs: ["./*", "/tmp/*", "/skills/*"]
    - name: run-workspace-code
      decision: allow
      programs: ["python{,3,3.*}", node, ruby, perl, bash, sh]
      args: ["{[!-/]*,/workspace/*,/tmp/*,/skills/*}", "**"]
      examples: {match: ["python3 tool.py -v"], miss: ["python3 -c 'print(1)'", "python3 -"]}
    - {name: activate-venv, decision: allow, programs: [source, "."], args: ["*/bin/activate"]}
    - {name: stop-own-processes, decision: allow, programs: [kill, pkill], without: ["-1"]}
