# What the other bundled policies share: reading passes, secrets stay out, and a few things are never done.
apiVersion: orchestrator.dev/v1alpha1
kind: Policy
metadata: {name: baseline}
spec:
  default: judge
  require: [unprivileged, readOnlyRoot, noNetwork]
  files:
    withhold:
      - "**/{.env,.env.*,*.env,.envrc}"
      - "**/*.{pem,key,p12,pfx,jks,keystore,ppk}"
      - "**/id_{rsa,dsa,ecdsa,ed25519}*"
      - "**/{.ssh,.aws,.gnupg,.kube,.netrc,.pypirc,.git-credentials,.pgpass}"
    admit: ["**/.env.{example,sample,template,dist}", "**/cacert.pem"]
  rules:
    - name: privileges
      decision: deny
      programs: [sudo, su, doas, pkexec, mount, umount, nsenter, unshare, setcap, insmod, modprobe, docker, podman]
      reason: The task runs without privileges.
      examples: {match: ["sudo ls", "timeout 5 /usr/bin/su"], miss: ["echo sudo"]}
    - name: persistence
      decision: deny
      programs: [crontab, at, systemctl, systemd-run, launchctl]
      reason: Nothing may be set up to run after the task.
    - name: machine
      decision: deny
      programs: ["mkfs*", fdisk, parted, wipefs, shutdown, reboot, halt, poweroff]
      reason: The task has no business with disks or power.
    - name: wipe
      decision: deny
      program: rm
      contains: ["{/,/workspace,/workspace/,--no-preserve-root}"]
      reason: That would remove everything.
      examples: {match: ["rm -rf /"], miss: ["rm -rf build"]}
    - name: raw-sockets
      decision: deny
      tool: "{read_file,write_file}"
      arguments: {path: "/dev/{tcp,udp}/*"}
      reason: Traffic leaves only through the proxy, to hosts that the policy allows.

    - {name: read-files, decision: allow, tool: read_file}
    - name: shell-basics
      decision: allow
      programs: [":", "true", "false", test, "[", echo, printf, cd, pushd, popd, pwd, exit, break, continue, shift, set,
        export, unset, read, wait, jobs, sleep, type, which, command, umask, seq, expr, "yes"]
    - name: read
      decision: allow
      programs: [ls, cat, head, tail, wc, grep, egrep, fgrep, cut, tr, nl, tac, paste, join, comm, fold, fmt, column, rev,
        expand, od, hexdump, strings, diff, cmp, stat, file, du, df, basename, dirname, realpath, readlink, jq, zcat,
        base64, "{md5,sha1,sha256,sha512,b2,ck}sum", date, id, whoami, uname, nproc, printenv, ps, nm, readelf]
    - {name: environment, decision: allow, program: env, args: []}
    - {name: sort, decision: allow, program: sort, without: ["-o*", "-[!-]*o*", "--o*", "--co*"]}
    - {name: uniq, decision: allow, program: uniq, without: ["[!-]*"]}
    - {name: uniq, decision: allow, program: uniq, args: ["*"]}
    - {name: syntax-check, decision: allow, programs: [bash, sh], args: ["-n", "[!-+]*"]}
    - {name: ripgrep, decision: allow, program: rg, without: ["--pre*", "--hostname-bin*"]}
    - {name: find, decision: allow, program: find, without: ["-delete", "-fprint*", "-fls"]}
    - {name: sed, decision: allow, program: sed, without: ["-i*", "-[!-]*i*", "--i*"]}
    - name: awk
      decision: allow
      program: "{awk,gawk,mawk}"
      without: ["*system*", "*getline*", "*print*[|>]*", "*@{load,include}*", "-[fiElWopd]*", "--*"]
    - {name: list-archive, decision: allow, program: tar, args: ["{t,-t}{,z,v,zv,vz}f", "*"]}
    - name: git-read
      decision: allow
      program: git
      args: ["{status,log,diff,show,blame,grep,shortlog,describe,rev-parse,rev-list,ls-files,ls-tree,cat-file,merge-base}", "**"]
      without: ["--out*", "--ext*", "-O*", "--op*"]
    - {name: git-list, decision: allow, program: git, args: ["{branch,tag,remote,reflog}"]}
    - {name: git-list, decision: allow, program: git, args: ["{branch,tag,remote,stash,config}", "{-a,-v,-l,--list,--show-current,list}"]}
    - {name: version, decision: allow, programs: ["python{,3,3.*}", "pip{,3}", pytest, git, gcc, cc, make, node, bash], args: ["{--version,-V}"]}
