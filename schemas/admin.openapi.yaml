openapi: 3.1.0
info:
  title: Portcullis admin API
  version: "1"
  description: >-
    Served on the admin socket, and over mutual TLS at admin.listen. `x-role` is the least role that a
    certificate needs. Every response names its gate in the header `portcullis-gate`. A ttl is in
    seconds. Later releases may add fields to responses. See docs/sessions.md and docs/fleet.md.
servers:
  - url: https://gates.yourcompany.com:8890
security:
  - certificate: []
paths:
  /v1/sessions:
    get:
      operationId: listSessions
      summary: List the live sessions
      x-role: viewer
      parameters:
        - name: label
          in: query
          description: NAME=VALUE. A session must have all that are given.
          schema: {type: array, items: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/SessionList"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: createSession
      summary: Create a session
      x-role: orchestrator
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewSession"}
      responses:
        "201": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: showSession
      summary: Show a session
      x-role: viewer
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: endSession
      summary: End a session
      x-role: responder
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}/allow:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: allowHost
      summary: Let a session reach one more host
      x-role: orchestrator
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Allow"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}/extend:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: extendSession
      summary: Set when a session expires
      x-role: orchestrator
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Extend"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}/finish:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: finishSession
      summary: End a session, and take its summary
      x-role: orchestrator
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}/summary:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: showSummary
      summary: Show what a live session has reached and been refused
      x-role: viewer
      responses:
        "200": {$ref: "#/components/responses/LiveSummary"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}/quarantine:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: quarantineSession
      summary: Quarantine a session
      x-role: responder
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/QuarantineRequest"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sessions/{id}/release:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: releaseSession
      summary: Lift a session's quarantine
      x-role: responder
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /v1/callers:
    get:
      operationId: listCallers
      summary: List the callers that are quarantined or vacated
      x-role: viewer
      responses:
        "200": {$ref: "#/components/responses/CallerList"}
        default: {$ref: "#/components/responses/Error"}
  /v1/callers/{peer}/quarantine:
    parameters:
      - {name: peer, in: path, required: true, schema: {type: string}}
    post:
      operationId: quarantineCaller
      summary: Quarantine an address or a uid
      x-role: responder
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/QuarantineRequest"}
      responses:
        "200": {$ref: "#/components/responses/Caller"}
        default: {$ref: "#/components/responses/Error"}
  /v1/callers/{peer}/release:
    parameters:
      - {name: peer, in: path, required: true, schema: {type: string}}
    post:
      operationId: releaseCaller
      summary: Release an address or a uid
      x-role: responder
      responses:
        "200": {$ref: "#/components/responses/Caller"}
        default: {$ref: "#/components/responses/Error"}
  /v1/labels:
    get:
      operationId: listLabels
      summary: List the labels in quarantine
      x-role: viewer
      responses:
        "200": {$ref: "#/components/responses/LabelList"}
        default: {$ref: "#/components/responses/Error"}
  /v1/labels/quarantine:
    post:
      operationId: quarantineLabel
      summary: Quarantine a label's sessions, and refuse later ones
      x-role: responder
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/LabelRequest"}
      responses:
        "200": {$ref: "#/components/responses/Label"}
        default: {$ref: "#/components/responses/Error"}
  /v1/labels/release:
    post:
      operationId: releaseLabel
      summary: Lift a label's quarantine
      x-role: responder
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/LabelRequest"}
      responses:
        "200": {$ref: "#/components/responses/Label"}
        default: {$ref: "#/components/responses/Error"}
  /v1/activity:
    get:
      operationId: showActivity
      summary: Show what each session has done so far
      x-role: viewer
      responses:
        "200": {$ref: "#/components/responses/Activity"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List the requests that wait for a person
      x-role: viewer
      responses:
        "200": {$ref: "#/components/responses/ApprovalList"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}/approve:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: approve
      summary: Approve a request
      x-role: orchestrator
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Lasting"}
      responses:
        "200": {$ref: "#/components/responses/Approval"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}/reject:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: reject
      summary: Reject a request
      x-role: responder
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Lasting"}
      responses:
        "200": {$ref: "#/components/responses/Approval"}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    certificate: {type: mutualTLS}
  responses:
    Session:
      description: The session
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Session"}
    SessionList:
      description: The sessions
      content:
        application/json:
          schema: {$ref: "#/components/schemas/SessionList"}
    LiveSummary:
      description: What it has reached and been refused so far
      content:
        application/json:
          schema: {$ref: "#/components/schemas/LiveSummary"}
    Summary:
      description: All that it reached and was refused
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Summary"}
    Caller:
      description: The caller
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Caller"}
    CallerList:
      description: The callers
      content:
        application/json:
          schema: {$ref: "#/components/schemas/CallerList"}
    Label:
      description: The label
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Label"}
    LabelList:
      description: The labels
      content:
        application/json:
          schema: {$ref: "#/components/schemas/LabelList"}
    Activity:
      description: Each session's traffic
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Activity"}
    Approval:
      description: The request
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Approval"}
    ApprovalList:
      description: The requests, oldest first
      content:
        application/json:
          schema: {$ref: "#/components/schemas/ApprovalList"}
    Error:
      description: A refusal or a failure
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
  schemas:
    NewSession:
      type: object
      additionalProperties: false
      properties:
        id: {type: [string, "null"]}
        policy: {type: [string, "null"]}
        default_policy: {type: boolean}
        own_policy: {oneOf: [{$ref: "#/components/schemas/OwnPolicy"}, {type: "null"}]}
        allow: {type: [array, "null"], items: {type: string}}
        presets: {type: array, items: {type: string}}
        keys: {type: object, additionalProperties: {type: string}}
        key_headers: {type: object, additionalProperties: {$ref: "#/components/schemas/KeyHeader"}}
        rules: {oneOf: [{$ref: "#/components/schemas/OwnPolicy"}, {type: "null"}]}
        ask: {type: boolean}
        budget: {type: [integer, "null"]}
        fingerprints: {type: array, description: Set by `run`}
        intercept_presets: {type: boolean}
        summary: {type: boolean}
        ttl: {type: [integer, "null"]}
        address: {type: [string, "null"]}
        labels: {type: [object, "null"], additionalProperties: {type: string}}
    OwnPolicy:
      type: object
      additionalProperties: false
      required: [name, text]
      properties:
        name: {type: string}
        text: {type: string}
        included: {type: array, items: {$ref: "#/components/schemas/OwnPolicy"}}
    KeyHeader:
      type: object
      additionalProperties: false
      properties:
        header: {type: [string, "null"]}
        username: {type: [string, "null"]}
    Allow:
      type: object
      additionalProperties: false
      required: [host]
      properties:
        host: {type: string}
        ttl: {type: [integer, "null"]}
    Extend:
      type: object
      additionalProperties: false
      required: [ttl]
      properties:
        ttl: {type: integer}
        keys: {type: object, additionalProperties: {type: string}}
    QuarantineRequest:
      type: object
      additionalProperties: false
      properties:
        reason: {type: [string, "null"]}
    LabelRequest:
      type: object
      additionalProperties: false
      required: [label]
      properties:
        label: {type: string}
        reason: {type: [string, "null"]}
    Lasting:
      type: object
      additionalProperties: false
      properties:
        ttl: {type: [integer, "null"]}
        session: {type: boolean}
    Session:
      type: object
      required: [id, state, policy, allow_only, allow, address, labels, created_at, expires_at, proxy_socket, mediator_socket, proxy_url, quarantine, refused_hosts, refused_credentials]
      properties:
        id: {type: string}
        state: {enum: [active, quarantined, ended, vacated]}
        policy: {type: [string, "null"]}
        own_policy: {$ref: "#/components/schemas/OwnPolicy"}
        allow_only: {type: boolean}
        presets: {type: array, items: {type: string}}
        rules: {$ref: "#/components/schemas/OwnPolicy"}
        ask: {type: boolean}
        budget: {type: integer}
        allow: {type: array, items: {$ref: "#/components/schemas/Allowed"}}
        address: {type: [string, "null"]}
        labels: {type: object, additionalProperties: {type: string}}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        proxy_socket: {type: string}
        mediator_socket: {type: string}
        proxy_url: {type: [string, "null"]}
        ca_certificate: {type: string}
        quarantine: {oneOf: [{$ref: "#/components/schemas/Quarantined"}, {type: "null"}]}
        refused_hosts: {type: array, items: {$ref: "#/components/schemas/RefusedHost"}}
        refused_credentials: {type: array, items: {$ref: "#/components/schemas/RefusedCredential"}}
        warnings: {type: array, items: {type: string}}
    SessionList:
      type: object
      required: [sessions]
      properties:
        sessions: {type: array, items: {$ref: "#/components/schemas/Session"}}
    Allowed:
      type: object
      required: [host, until]
      properties:
        host: {type: string}
        until: {type: [string, "null"], format: date-time}
    Quarantined:
      type: object
      required: [since, reason]
      properties:
        since: {type: string, format: date-time}
        reason: {type: string}
    RefusedHost:
      type: object
      required: [host, port, reason, count, last_at]
      properties:
        host: {type: string}
        port: {type: [integer, "null"]}
        reason: {type: string}
        count: {type: integer}
        last_at: {type: string, format: date-time}
        expected: {type: boolean}
    RefusedCredential:
      type: object
      required: [credential, scope, reason, count, last_at]
      properties:
        credential: {type: string}
        scope: {type: [string, "null"]}
        reason: {type: string}
        count: {type: integer}
        last_at: {type: string, format: date-time}
    AllowedHost:
      type: object
      required: [host, port, count, bytes_sent, bytes_received, unlisted, first_at]
      properties:
        host: {type: string}
        port: {type: integer}
        count: {type: integer}
        bytes_sent: {type: integer}
        bytes_received: {type: integer}
        unlisted: {type: [string, "null"]}
        first_at: {type: string, format: date-time}
    LiveSummary:
      type: object
      required: [allowed_hosts, refused_hosts, more_allowed, more_refused, bytes_sent, bytes_received, redacted, input_tokens, output_tokens, refused_credentials]
      properties:
        allowed_hosts: {type: array, items: {$ref: "#/components/schemas/AllowedHost"}}
        refused_hosts: {type: array, items: {$ref: "#/components/schemas/RefusedHost"}}
        more_allowed: {type: integer}
        more_refused: {type: integer}
        bytes_sent: {type: integer}
        bytes_received: {type: integer}
        redacted: {type: integer}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        refused_credentials: {type: array, items: {$ref: "#/components/schemas/RefusedCredential"}}
    Summary:
      type: object
      required: [allowed_hosts, refused_hosts, more_allowed, more_refused, bytes_sent, bytes_received, redacted, input_tokens, output_tokens, refused_credentials, quarantine, complete]
      properties:
        allowed_hosts: {type: array, items: {$ref: "#/components/schemas/AllowedHost"}}
        refused_hosts: {type: array, items: {$ref: "#/components/schemas/RefusedHost"}}
        more_allowed: {type: integer}
        more_refused: {type: integer}
        bytes_sent: {type: integer}
        bytes_received: {type: integer}
        redacted: {type: integer}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        refused_credentials: {type: array, items: {$ref: "#/components/schemas/RefusedCredential"}}
        quarantine: {oneOf: [{$ref: "#/components/schemas/Quarantined"}, {type: "null"}]}
        complete: {type: boolean}
    Caller:
      type: object
      required: [caller, state, session, quarantine]
      properties:
        caller: {type: string}
        state: {enum: [active, quarantined, ended, vacated]}
        session: {type: [string, "null"]}
        quarantine: {oneOf: [{$ref: "#/components/schemas/Quarantined"}, {type: "null"}]}
    CallerList:
      type: object
      required: [callers]
      properties:
        callers: {type: array, items: {$ref: "#/components/schemas/Caller"}}
    Label:
      type: object
      required: [label, quarantine, sessions]
      properties:
        label: {type: string}
        quarantine: {oneOf: [{$ref: "#/components/schemas/Quarantined"}, {type: "null"}]}
        sessions: {type: array, items: {type: string}}
    LabelList:
      type: object
      required: [labels]
      properties:
        labels: {type: array, items: {$ref: "#/components/schemas/Label"}}
    Activity:
      type: object
      required: [sessions]
      properties:
        sessions: {type: array, items: {$ref: "#/components/schemas/SessionActivity"}}
    SessionActivity:
      type: object
      required: [id, open, allowed_hosts, refused_hosts, more_allowed, more_refused, bytes_sent, bytes_received, redacted, input_tokens, output_tokens]
      properties:
        id: {type: string}
        open: {type: integer}
        allowed_hosts: {type: array, items: {$ref: "#/components/schemas/AllowedHost"}}
        refused_hosts: {type: array, items: {$ref: "#/components/schemas/RefusedHost"}}
        more_allowed: {type: integer}
        more_refused: {type: integer}
        bytes_sent: {type: integer}
        bytes_received: {type: integer}
        redacted: {type: integer}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
    Approval:
      type: object
      required: [id, caller, target, rule, method, path, tool, arguments, waiting, asked_at, expires_at]
      properties:
        id: {type: string}
        caller: {type: string}
        target: {type: string}
        rule: {type: [string, "null"]}
        method: {type: [string, "null"]}
        path: {type: [string, "null"]}
        tool: {type: [string, "null"]}
        arguments: {type: [string, "null"]}
        waiting: {type: integer}
        asked_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
    ApprovalList:
      type: object
      required: [approvals]
      properties:
        approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
    Error:
      type: object
      required: [error, error_description]
      properties:
        error: {type: string}
        error_description: {type: string}
        id: {type: string}
