# Made by `make crds`.
{{- if .Values.crds }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runs.orchestrator.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: orchestrator.dev
  scope: Namespaced
  names:
    kind: Run
    plural: runs
    singular: run
    shortNames:
    - orun
    categories:
    - orchestrator
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.phase
      type: string
    - name: Reason
      jsonPath: .status.reason
      type: string
    - name: Steps
      jsonPath: .status.usage.steps
      type: integer
    - name: Cost
      jsonPath: .status.usage.costUSD
      type: number
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: One task or script, run once in a sandbox with a pinned model, policy, tools and limits.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              task:
                type: string
                description: What the agent is to do.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              script:
                minItems: 1
                type: array
                description: Commands to run, in place of a task.
                items:
                  type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              setup:
                description: Commands that run first, with the policy's network.setup hosts open.
                type: array
                items:
                  type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              model:
                description: 'The acting Model. Default: default.'
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              judge:
                type: string
                description: 'The Model of both judges. Default: the acting Model.'
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              routing:
                type: object
                properties:
                  light:
                    type: string
                    description: The Model for routine steps.
                  max:
                    type: string
                    description: The Model for when the agent is in trouble.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              policy:
                type: string
                description: 'Default: default.'
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              skills:
                description: Each as NAME@VERSION.
                type: array
                items:
                  type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              tools:
                type: object
                properties:
                  builtin:
                    description: 'Tools offered to the model, beside finish. Default: [''shell'', ''read_file'', ''write_file'',
                      ''edit_file''].'
                    type: array
                    items:
                      enum:
                      - shell
                      - read_file
                      - write_file
                      - edit_file
                      type: string
                  programs:
                    type: array
                    description: 'Programs beside the core set, or ["*"] for all. Default: the list that the image declares.'
                    items:
                      type: string
                  mcp:
                    description: Tools of MCP servers.
                    type: array
                    items:
                      required:
                      - server
                      - tools
                      type: object
                      properties:
                        server:
                          type: string
                        tools:
                          description: The server's tools that the Run may call.
                          minItems: 1
                          type: array
                          items:
                            type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              sandbox:
                type: object
                properties:
                  cpu:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'Default: 2.'
                  memory:
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
                    description: 'Default: 2147483648.'
                  disk:
                    description: 'For the workspace, /tmp and HOME together. Default: 2147483648.'
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
                  pids:
                    description: 'Processes and threads at one time. Default: 512.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  image:
                    type: string
                    description: 'Default: orchestrator-sandbox:local.'
                  env:
                    type: object
                    additionalProperties:
                      type: string
                  user:
                    description: 'The task''s user id. 0 needs the policy''s permission. Default: 1000.'
                    pattern: ^(root|\d+)$
                    x-kubernetes-int-or-string: true
                  workdir:
                    description: 'Where commands start. Default: /workspace.'
                    type: string
                  writableRoot:
                    description: 'Needs the policy''s permission. Default: False.'
                    type: boolean
                  services:
                    description: Further containers on the sandbox's loopback.
                    type: array
                    items:
                      required:
                      - name
                      - image
                      type: object
                      properties:
                        name:
                          type: string
                        image:
                          type: string
                        command:
                          type: array
                          description: Replaces the image's entrypoint and arguments.
                          items:
                            type: string
                        args:
                          type: array
                          description: Replaces only the image's arguments.
                          items:
                            type: string
                        env:
                          type: object
                          additionalProperties:
                            type: string
                        readiness:
                          required:
                          - port
                          type: object
                          properties:
                            port:
                              description: The service is ready once this port accepts a connection.
                              maximum: 65535
                              minimum: 1
                              type: integer
                            timeout:
                              pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                              x-kubernetes-int-or-string: true
                              description: 'Default: 60.'
                        memory:
                          pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                          x-kubernetes-int-or-string: true
                          description: 'Default: 536870912.'
                        user:
                          type: string
                  runtimeClassName:
                    type: string
                    description: A container runtime, such as gVisor's or Kata's.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              inputs:
                type: array
                items:
                  oneOf:
                  - required:
                    - from
                  - required:
                    - content
                  - required:
                    - base64
                  - required:
                    - archive
                  - required:
                    - git
                  - required:
                    - configMap
                  - required:
                    - upload
                  type: object
                  properties:
                    from:
                      type: string
                      description: A file or folder, relative to the manifest.
                    content:
                      type: string
                    archive:
                      type: string
                      description: A tar or zip file to unpack.
                    git:
                      required:
                      - url
                      - commit
                      type: object
                      properties:
                        url:
                          type: string
                        commit:
                          type: string
                    base64:
                      type: string
                      description: Content that is not text.
                    configMap:
                      type: string
                      description: 'On a cluster: a ConfigMap whose keys become files.'
                    upload:
                      type: string
                      description: A tar or zip file that was sent to a server.
                    to:
                      description: 'Where it lands, relative to /workspace. Default: ..'
                      type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              outputs:
                description: Paths or globs to keep, beside the report and the patch.
                type: array
                items:
                  type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              limits:
                type: object
                properties:
                  time:
                    description: 'From the sandbox''s start, without waits for approval. Default: 3600.'
                    pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                    x-kubernetes-int-or-string: true
                  tokens:
                    description: 'Input and output of all model calls, the judges'' included. Default: 10000000.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  steps:
                    description: 'Replies of the acting model. Default: 500.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  toolCalls:
                    description: 'Tool calls and script lines, refused ones included. Default: 2000.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  costUSD:
                    description: 'Dollars, for models whose price is known. Default: 20.'
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  commandTime:
                    description: 'A command that runs longer is ended; the Run goes on. Default: 600.'
                    pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                    x-kubernetes-int-or-string: true
                  commandOutput:
                    description: 'A command that prints more is ended; the Run goes on. Default: 67108864.'
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
                  refusals:
                    description: 'Refused calls in a row that stop an agent. Default: 8.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  checkpoint:
                    description: 'How often the outputs and the patch are saved meanwhile. Default: 30.'
                    pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                    x-kubernetes-int-or-string: true
                  repeats:
                    description: 'Calls in a row that only repeat an earlier call and its result. Default: 25.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  execs:
                    description: 'Programs started and connections tried, each of which is recorded. Default: 200000.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              checks:
                type: array
                items:
                  oneOf:
                  - required:
                    - file
                  - required:
                    - command
                  - required:
                    - json
                  - required:
                    - refusals
                  - required:
                    - citations
                  type: object
                  properties:
                    name:
                      type: string
                    file:
                      type: string
                      description: A file that matches this path or glob exists.
                    command:
                      type: string
                      description: The command exits with 0.
                    json:
                      required:
                      - file
                      type: object
                      description: The file is JSON that fits the schema.
                      properties:
                        file:
                          type: string
                        schema:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                    refusals:
                      required:
                      - max
                      type: object
                      description: At most so many calls, execs and connections refused.
                      properties:
                        max:
                          minimum: 0
                          type: integer
                    citations:
                      required:
                      - file
                      type: object
                      description: Each quoted passage is in the input that it names.
                      properties:
                        file:
                          type: string
                        min:
                          description: 'At least so many different citations. Default: 1.'
                          minimum: 0
                          type: integer
                    hidden:
                      description: 'Runs once, after the agent is done, and tells it nothing. Default: False.'
                      type: boolean
                    inputs:
                      description: Files that only the command gets, such as tests.
                      type: array
                      items:
                        oneOf:
                        - required:
                          - from
                        - required:
                          - content
                        - required:
                          - base64
                        - required:
                          - archive
                        - required:
                          - git
                        - required:
                          - configMap
                        - required:
                          - upload
                        type: object
                        properties:
                          from:
                            type: string
                            description: A file or folder, relative to the manifest.
                          content:
                            type: string
                          archive:
                            type: string
                            description: A tar or zip file to unpack.
                          git:
                            required:
                            - url
                            - commit
                            type: object
                            properties:
                              url:
                                type: string
                              commit:
                                type: string
                          base64:
                            type: string
                            description: Content that is not text.
                          configMap:
                            type: string
                            description: 'On a cluster: a ConfigMap whose keys become files.'
                          upload:
                            type: string
                            description: A tar or zip file that was sent to a server.
                          to:
                            description: 'Where it lands, relative to /workspace. Default: ..'
                            type: string
                    timeout:
                      pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                      x-kubernetes-int-or-string: true
                      description: 'For the command. Default: limits.commandTime.'
                    reward:
                      type: string
                      description: A folder where the command leaves reward.txt or reward.json.
                    inPlace:
                      description: 'Run the command in the task''s own sandbox, with its servers still up. Default: False.'
                      type: boolean
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              review:
                type: object
                properties:
                  judge:
                    type: boolean
                    description: 'Whether the result judge reads the result. Default: for a task.'
                  rounds:
                    description: 'How often failures and remarks go back to the agent. Default: 2.'
                    maximum: 100
                    minimum: 0
                    type: integer
                  model:
                    type: string
                    description: 'The result judge''s Model. Default: the Run''s judge.'
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a Run's spec cannot change; cancel it, and apply a new Run
              cancel:
                description: 'On a cluster: set it to stop the Run and keep its work. Default: False.'
                type: boolean
              ttlAfterFinished:
                pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                x-kubernetes-int-or-string: true
                description: 'On a cluster: delete the object so long after its end.'
            x-kubernetes-validations:
            - rule: has(self.task) != has(self.script)
              message: give exactly one of task, script
            - rule: has(self.task) == has(oldSelf.task) && has(self.script) == has(oldSelf.script) && has(self.setup) == has(oldSelf.setup)
                && has(self.model) == has(oldSelf.model) && has(self.judge) == has(oldSelf.judge) && has(self.routing) ==
                has(oldSelf.routing) && has(self.policy) == has(oldSelf.policy) && has(self.skills) == has(oldSelf.skills)
                && has(self.tools) == has(oldSelf.tools) && has(self.sandbox) == has(oldSelf.sandbox) && has(self.inputs)
                == has(oldSelf.inputs) && has(self.outputs) == has(oldSelf.outputs) && has(self.limits) == has(oldSelf.limits)
                && has(self.checks) == has(oldSelf.checks) && has(self.review) == has(oldSelf.review)
              message: a Run's spec cannot change; cancel it, and apply a new Run
            - rule: '!has(oldSelf.cancel) || !oldSelf.cancel || (has(self.cancel) && self.cancel)'
              message: a cancel cannot be taken back
          status:
            type: object
            properties:
              id:
                type: string
              traceId:
                type: string
              phase:
                enum:
                - Pending
                - Running
                - AwaitingApproval
                - Succeeded
                - Failed
                - Stopped
                - Error
                - Cancelled
                type: string
                description: 'Default: Pending.'
              reason:
                type: string
              message:
                type: string
              report:
                type: string
              solved:
                type: boolean
                description: 'Default: False.'
              reward:
                type: number
              replay:
                type: boolean
                description: 'Default: False.'
              model:
                type: string
              skills:
                type: array
                items:
                  type: string
              usage:
                type: object
                properties:
                  inputTokens:
                    type: integer
                    description: 'Default: 0.'
                  outputTokens:
                    type: integer
                    description: 'Default: 0.'
                  cachedTokens:
                    type: integer
                    description: 'Default: 0.'
                  costUSD:
                    type: number
                  estimated:
                    type: boolean
                    description: 'Default: False.'
                  steps:
                    type: integer
                    description: 'Default: 0.'
                  toolCalls:
                    type: integer
                    description: 'Default: 0.'
                  judgeCalls:
                    type: integer
                    description: 'Default: 0.'
                  unpricedTokens:
                    type: integer
                    description: 'Default: 0.'
                  tiers:
                    type: object
                    additionalProperties:
                      type: integer
                  fallbacks:
                    type: integer
                    description: 'Default: 0.'
              refusals:
                type: integer
                description: 'Default: 0.'
              hosts:
                type: integer
                description: 'Default: 0.'
              hostsTried:
                type: array
                items:
                  type: string
              approvalsPending:
                type: array
                items:
                  type: integer
              results:
                type: string
              createdAt:
                format: date-time
                type: string
              finishedAt:
                format: date-time
                type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    lastTransitionTime:
                      type: string
              observedGeneration:
                type: integer
              epoch:
                type: integer
                description: Rises when another replica takes the Run over.
            x-kubernetes-validations:
            - rule: self.epoch >= oldSelf.epoch
              message: another replica has taken this Run over
            - rule: '!(oldSelf.phase in [''Succeeded'', ''Failed'', ''Stopped'', ''Error'', ''Cancelled'']) || self.phase
                == oldSelf.phase'
              message: this Run has ended
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policies.orchestrator.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: orchestrator.dev
  scope: Namespaced
  names:
    kind: Policy
    plural: policies
    singular: policy
    shortNames:
    - opol
    categories:
    - orchestrator
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Extends
      jsonPath: .spec.extends
      type: string
    - name: Default
      jsonPath: .spec.default
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        description: What a Run may do.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              extends:
                type: string
              default:
                enum:
                - allow
                - judge
                - ask
                - deny
                type: string
                description: 'For a call that no rule matches. Default: judge.'
              unclear:
                description: 'For shell text that is not understood. Default: judge.'
                enum:
                - judge
                - ask
                - deny
                type: string
              rules:
                type: array
                items:
                  required:
                  - name
                  - decision
                  type: object
                  properties:
                    name:
                      type: string
                    decision:
                      enum:
                      - allow
                      - judge
                      - ask
                      - deny
                      type: string
                    reason:
                      description: What the model is told.
                      type: string
                    program:
                      type: string
                    programs:
                      description: Several programs, in place of one.
                      type: array
                      items:
                        type: string
                    args:
                      type: array
                      description: Globs for all arguments in order; ** is any number of them.
                      items:
                        type: string
                    contains:
                      description: Each glob matches some argument. Not for allow rules.
                      type: array
                      items:
                        type: string
                    without:
                      description: No argument matches any of these.
                      type: array
                      items:
                        type: string
                    within:
                      description: Every path that the command names lies in one of these folders.
                      type: array
                      items:
                        type: string
                    tool:
                      type: string
                      description: A tool's name, or SERVER/TOOL for an MCP tool.
                    arguments:
                      description: Globs for the values of the tool's arguments.
                      type: object
                      additionalProperties:
                        type: string
                    nested:
                      description: 'Whether the rule also meets programs that other programs start. Default: True.'
                      type: boolean
                    examples:
                      type: object
                      properties:
                        match:
                          type: array
                          items:
                            type: string
                        miss:
                          type: array
                          items:
                            type: string
              files:
                type: object
                properties:
                  read:
                    type: array
                    description: 'Beside the system''s folders. Default: everything.'
                    items:
                      type: string
                  write:
                    type: array
                    description: 'Beside /tmp and HOME. Default: the workspace.'
                    items:
                      type: string
                  execute:
                    type: array
                    description: 'Beside the system''s folders. Default: everything.'
                    items:
                      type: string
                  withhold:
                    description: Inputs that are never copied in.
                    type: array
                    items:
                      type: string
                  admit:
                    description: Exceptions to withhold.
                    type: array
                    items:
                      type: string
                  protect:
                    description: Paths whose changes are refused, or undone before the checks.
                    type: array
                    items:
                      type: string
              network:
                type: object
                properties:
                  allow:
                    type: array
                    items:
                      type: string
                  setup:
                    description: Further hosts, open only to setup commands.
                    type: array
                    items:
                      type: string
                  addresses:
                    description: Private ranges that allowed names may resolve to.
                    type: array
                    items:
                      type: string
                  credentials:
                    type: array
                    items:
                      required:
                      - upstream
                      - secret
                      type: object
                      properties:
                        upstream:
                          description: Requests to this host, under this path, get the header.
                          type: string
                        secret:
                          description: Where a secret is kept. Manifests and the record hold only this.
                          oneOf:
                          - required:
                            - env
                          - required:
                            - file
                          - required:
                            - secretKeyRef
                          type: object
                          properties:
                            env:
                              type: string
                            file:
                              type: string
                            secretKeyRef:
                              required:
                              - name
                              - key
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                        header:
                          type: string
                          description: 'Default: Authorization.'
                        prefix:
                          type: string
                          description: 'Default: "Bearer " for Authorization, else nothing.'
                        urlEnv:
                          type: string
                          description: A variable that tells the task which URL to use.
                        tls:
                          type: object
                          properties:
                            caFile:
                              type: string
                              description: Certificates to trust, beside the system's.
                            certFile:
                              type: string
                              description: A client certificate.
                            keyFile:
                              type: string
                  maxBytes:
                    description: 'Sent and received, over the whole Run. Default: 1073741824.'
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
              permit:
                type: object
                properties:
                  root:
                    type: boolean
                    description: 'Default: False.'
                  writableRoot:
                    type: boolean
                    description: 'Default: False.'
                  allPrograms:
                    type: boolean
                    description: 'Default: False.'
              require:
                description: Protections without which a Run does not start.
                type: array
                items:
                  enum:
                  - unprivileged
                  - readOnlyRoot
                  - noNetwork
                  - syscallFilter
                  - fileRules
                  - execTracking
                  - supervisorShield
                  - resourceLimits
                  type: string
              waive:
                type: array
                items:
                  enum:
                  - unprivileged
                  - readOnlyRoot
                  - noNetwork
                  - syscallFilter
                  - fileRules
                  - execTracking
                  - supervisorShield
                  - resourceLimits
                  type: string
              approvalTimeout:
                description: 'An unanswered ask is refused after this long. Default: 600.'
                pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                x-kubernetes-int-or-string: true
              caps:
                description: What a Run gets at most, whatever it asks for.
                type: object
                properties:
                  limits:
                    type: object
                    properties:
                      time:
                        description: 'From the sandbox''s start, without waits for approval. Default: 3600.'
                        pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                        x-kubernetes-int-or-string: true
                      tokens:
                        description: 'Input and output of all model calls, the judges'' included. Default: 10000000.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                      steps:
                        description: 'Replies of the acting model. Default: 500.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                      toolCalls:
                        description: 'Tool calls and script lines, refused ones included. Default: 2000.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                      costUSD:
                        description: 'Dollars, for models whose price is known. Default: 20.'
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      commandTime:
                        description: 'A command that runs longer is ended; the Run goes on. Default: 600.'
                        pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                        x-kubernetes-int-or-string: true
                      commandOutput:
                        description: 'A command that prints more is ended; the Run goes on. Default: 67108864.'
                        pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                        x-kubernetes-int-or-string: true
                      refusals:
                        description: 'Refused calls in a row that stop an agent. Default: 8.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                      checkpoint:
                        description: 'How often the outputs and the patch are saved meanwhile. Default: 30.'
                        pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                        x-kubernetes-int-or-string: true
                      repeats:
                        description: 'Calls in a row that only repeat an earlier call and its result. Default: 25.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                      execs:
                        description: 'Programs started and connections tried, each of which is recorded. Default: 200000.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                  sandbox:
                    type: object
                    properties:
                      cpu:
                        x-kubernetes-preserve-unknown-fields: true
                        description: 'Default: 2.'
                      memory:
                        pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                        x-kubernetes-int-or-string: true
                        description: 'Default: 2147483648.'
                      disk:
                        description: 'For the workspace, /tmp and HOME together. Default: 2147483648.'
                        pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                        x-kubernetes-int-or-string: true
                      pids:
                        description: 'Processes and threads at one time. Default: 512.'
                        pattern: ^([0-9][0-9._,e]*[kKM]?)$
                        x-kubernetes-int-or-string: true
                  images:
                    type: array
                    items:
                      type: string
                  programs:
                    type: array
                    items:
                      type: string
                  tools:
                    type: array
                    items:
                      type: string
                  runtimeClassName:
                    type: string
                  judge:
                    type: string
                    description: The Model of both judges.
                  review:
                    description: 'The result judge reads every result. Default: False.'
                    type: boolean
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.orchestrator.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: orchestrator.dev
  scope: Namespaced
  names:
    kind: Model
    plural: models
    singular: model
    shortNames:
    - omodel
    categories:
    - orchestrator
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Model
      jsonPath: .spec.model
      type: string
    - name: URL
      jsonPath: .spec.baseUrl
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        description: A model at an OpenAI-compatible endpoint.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              headers:
                type: object
                additionalProperties:
                  type: string
              secretHeaders:
                type: object
                additionalProperties:
                  description: Where a secret is kept. Manifests and the record hold only this.
                  oneOf:
                  - required:
                    - env
                  - required:
                    - file
                  - required:
                    - secretKeyRef
                  type: object
                  properties:
                    env:
                      type: string
                    file:
                      type: string
                    secretKeyRef:
                      required:
                      - name
                      - key
                      type: object
                      properties:
                        name:
                          type: string
                        key:
                          type: string
              tls:
                type: object
                properties:
                  caFile:
                    type: string
                    description: Certificates to trust, beside the system's.
                  certFile:
                    type: string
                    description: A client certificate.
                  keyFile:
                    type: string
              proxy:
                type: string
                description: 'Default: HTTPS_PROXY, HTTP_PROXY and NO_PROXY.'
              baseUrl:
                type: string
                description: 'Default: https://api.openai.com/v1.'
              model:
                type: string
                description: The model's name at the endpoint.
              replay:
                oneOf:
                - required:
                  - run
                - required:
                  - file
                type: object
                description: Play back recorded replies, in place of a model.
                properties:
                  run:
                    type: string
                    description: A Run in the record, by name or id.
                  file:
                    type: string
                    description: Events as `orchestrator events RUN` prints them.
              apiKey:
                description: Where a secret is kept. Manifests and the record hold only this.
                oneOf:
                - required:
                  - env
                - required:
                  - file
                - required:
                  - secretKeyRef
                type: object
                properties:
                  env:
                    type: string
                  file:
                    type: string
                  secretKeyRef:
                    required:
                    - name
                    - key
                    type: object
                    properties:
                      name:
                        type: string
                      key:
                        type: string
              parameters:
                description: Added to each request, such as temperature.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              contextWindow:
                pattern: ^([0-9][0-9._,e]*[kKM]?)$
                x-kubernetes-int-or-string: true
              price:
                description: Dollars per million tokens.
                required:
                - input
                - output
                type: object
                properties:
                  input:
                    minimum: 0
                    type: number
                  output:
                    minimum: 0
                    type: number
                  cachedInput:
                    minimum: 0
                    type: number
              timeout:
                description: 'How long a reply may go without new content. Default: 180.'
                pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                x-kubernetes-int-or-string: true
              toolCalls:
                description: 'json is for endpoints without tool calls. Default: auto.'
                enum:
                - auto
                - native
                - json
                type: string
              sendReasoning:
                description: 'Whether a reply''s reasoning goes back with the history. Default: True.'
                type: boolean
              retries:
                maximum: 20
                minimum: 0
                type: integer
                description: 'Default: 4.'
            x-kubernetes-validations:
            - rule: has(self.model) != has(self.replay)
              message: give exactly one of model, replay
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mcpservers.orchestrator.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: orchestrator.dev
  scope: Namespaced
  names:
    kind: McpServer
    plural: mcpservers
    singular: mcpserver
    shortNames:
    - omcp
    categories:
    - orchestrator
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: URL
      jsonPath: .spec.url
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        description: A server of tools that Runs can name.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              headers:
                type: object
                additionalProperties:
                  type: string
              secretHeaders:
                type: object
                additionalProperties:
                  description: Where a secret is kept. Manifests and the record hold only this.
                  oneOf:
                  - required:
                    - env
                  - required:
                    - file
                  - required:
                    - secretKeyRef
                  type: object
                  properties:
                    env:
                      type: string
                    file:
                      type: string
                    secretKeyRef:
                      required:
                      - name
                      - key
                      type: object
                      properties:
                        name:
                          type: string
                        key:
                          type: string
              tls:
                type: object
                properties:
                  caFile:
                    type: string
                    description: Certificates to trust, beside the system's.
                  certFile:
                    type: string
                    description: A client certificate.
                  keyFile:
                    type: string
              proxy:
                type: string
                description: 'Default: HTTPS_PROXY, HTTP_PROXY and NO_PROXY.'
              url:
                type: string
                description: A streamable HTTP server.
              command:
                minItems: 1
                type: array
                description: A stdio server, run in a sandbox of its own.
                items:
                  type: string
              sandbox:
                type: object
                properties:
                  cpu:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'Default: 2.'
                  memory:
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
                    description: 'Default: 2147483648.'
                  disk:
                    description: 'For the workspace, /tmp and HOME together. Default: 2147483648.'
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
                  pids:
                    description: 'Processes and threads at one time. Default: 512.'
                    pattern: ^([0-9][0-9._,e]*[kKM]?)$
                    x-kubernetes-int-or-string: true
                  image:
                    type: string
                    description: 'Default: orchestrator-sandbox:local.'
                  env:
                    type: object
                    additionalProperties:
                      type: string
                  user:
                    description: 'The task''s user id. 0 needs the policy''s permission. Default: 1000.'
                    pattern: ^(root|\d+)$
                    x-kubernetes-int-or-string: true
                  workdir:
                    description: 'Where commands start. Default: /workspace.'
                    type: string
                  writableRoot:
                    description: 'Needs the policy''s permission. Default: False.'
                    type: boolean
                  services:
                    description: Further containers on the sandbox's loopback.
                    type: array
                    items:
                      required:
                      - name
                      - image
                      type: object
                      properties:
                        name:
                          type: string
                        image:
                          type: string
                        command:
                          type: array
                          description: Replaces the image's entrypoint and arguments.
                          items:
                            type: string
                        args:
                          type: array
                          description: Replaces only the image's arguments.
                          items:
                            type: string
                        env:
                          type: object
                          additionalProperties:
                            type: string
                        readiness:
                          required:
                          - port
                          type: object
                          properties:
                            port:
                              description: The service is ready once this port accepts a connection.
                              maximum: 65535
                              minimum: 1
                              type: integer
                            timeout:
                              pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                              x-kubernetes-int-or-string: true
                              description: 'Default: 60.'
                        memory:
                          pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                          x-kubernetes-int-or-string: true
                          description: 'Default: 536870912.'
                        user:
                          type: string
                  runtimeClassName:
                    type: string
                    description: A container runtime, such as gVisor's or Kata's.
              programs:
                type: array
                items:
                  type: string
              inputs:
                type: array
                items:
                  oneOf:
                  - required:
                    - from
                  - required:
                    - content
                  - required:
                    - base64
                  - required:
                    - archive
                  - required:
                    - git
                  - required:
                    - configMap
                  - required:
                    - upload
                  type: object
                  properties:
                    from:
                      type: string
                      description: A file or folder, relative to the manifest.
                    content:
                      type: string
                    archive:
                      type: string
                      description: A tar or zip file to unpack.
                    git:
                      required:
                      - url
                      - commit
                      type: object
                      properties:
                        url:
                          type: string
                        commit:
                          type: string
                    base64:
                      type: string
                      description: Content that is not text.
                    configMap:
                      type: string
                      description: 'On a cluster: a ConfigMap whose keys become files.'
                    upload:
                      type: string
                      description: A tar or zip file that was sent to a server.
                    to:
                      description: 'Where it lands, relative to /workspace. Default: ..'
                      type: string
              setup:
                description: Commands that run before the server, with network.setup open.
                type: array
                items:
                  type: string
              secrets:
                description: Environment variables that only the server gets.
                type: object
                additionalProperties:
                  description: Where a secret is kept. Manifests and the record hold only this.
                  oneOf:
                  - required:
                    - env
                  - required:
                    - file
                  - required:
                    - secretKeyRef
                  type: object
                  properties:
                    env:
                      type: string
                    file:
                      type: string
                    secretKeyRef:
                      required:
                      - name
                      - key
                      type: object
                      properties:
                        name:
                          type: string
                        key:
                          type: string
              network:
                type: object
                properties:
                  allow:
                    type: array
                    items:
                      type: string
                  setup:
                    description: Further hosts, open only to setup commands.
                    type: array
                    items:
                      type: string
                  addresses:
                    description: Private ranges that allowed names may resolve to.
                    type: array
                    items:
                      type: string
                  credentials:
                    type: array
                    items:
                      required:
                      - upstream
                      - secret
                      type: object
                      properties:
                        upstream:
                          description: Requests to this host, under this path, get the header.
                          type: string
                        secret:
                          description: Where a secret is kept. Manifests and the record hold only this.
                          oneOf:
                          - required:
                            - env
                          - required:
                            - file
                          - required:
                            - secretKeyRef
                          type: object
                          properties:
                            env:
                              type: string
                            file:
                              type: string
                            secretKeyRef:
                              required:
                              - name
                              - key
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                        header:
                          type: string
                          description: 'Default: Authorization.'
                        prefix:
                          type: string
                          description: 'Default: "Bearer " for Authorization, else nothing.'
                        urlEnv:
                          type: string
                          description: A variable that tells the task which URL to use.
                        tls:
                          type: object
                          properties:
                            caFile:
                              type: string
                              description: Certificates to trust, beside the system's.
                            certFile:
                              type: string
                              description: A client certificate.
                            keyFile:
                              type: string
                  maxBytes:
                    description: 'Sent and received, over the whole Run. Default: 1073741824.'
                    pattern: ^([0-9.]+ ?([KMGT]i?|k)?B?)$
                    x-kubernetes-int-or-string: true
              timeout:
                description: 'For the server''s start, and for each call. Default: 60.'
                pattern: ^([0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+)$
                x-kubernetes-int-or-string: true
            x-kubernetes-validations:
            - rule: has(self.url) != has(self.command)
              message: give exactly one of url, command
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: skills.orchestrator.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: orchestrator.dev
  scope: Namespaced
  names:
    kind: Skill
    plural: skills
    singular: skill
    shortNames:
    - oskill
    categories:
    - orchestrator
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Skill
      jsonPath: .spec.name
      type: string
    - name: Version
      jsonPath: .spec.version
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        description: Instructions and files for an agent, as `orchestrator skill pack` prints them.
        required:
        - spec
        properties:
          spec:
            required:
            - name
            - version
            - files
            type: object
            properties:
              name:
                type: string
              version:
                type: string
              files:
                description: Text files by path. SKILL.md is required.
                type: object
                additionalProperties:
                  type: string
              binaryFiles:
                description: Other files, in base64.
                type: object
                additionalProperties:
                  type: string
              executable:
                type: array
                items:
                  type: string
{{- end }}
