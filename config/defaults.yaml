# yaml-language-server: $schema=headway.schema.json
# Every setting, at its default. Headway needs no file; in yours, keep only what you change.
# Durations: 30s, 2 min, 1h30m. Sizes: 10MB, 512 KiB. A bare number is seconds or bytes.
# Variables: ${NAME} must be set and not empty, ${NAME:-default} need not be, and $${ is a literal ${.
# They are filled in after parsing, so quote them inside { } or [ ]. Anchors and << merges work.
# Flags beat HEADWAY_* variables, which beat the file.
# Paths are relative to the working directory. Save the file as UTF-8, or as UTF-16 with a byte order mark.

listen: 127.0.0.1:8787 # Where agents connect. A port alone means loopback; port 0 takes a free one.

admin:
  listen: 127.0.0.1:8788 # Where operators connect.
  token: null # The bearer token that the admin port asks for. Unset, each start makes one. Also HEADWAY_ADMIN_TOKEN.
  read_token: null # A second token, for metrics and viewing. It can give no orders. Also HEADWAY_ADMIN_READ_TOKEN.

forward:
  listen: null # The port for HTTPS_PROXY. Forward mode is off unless this is set.
  other_hosts: refuse # Or tunnel: what happens to a host that is no upstream's.
  ca_folder: null # Where the local certificate authority is kept. By default, the user's state directory.

tls: # TLS 1.2 or later, on the agents' port and the admin port.
  cert_file: null # The certificate and its chain, in PEM form. TLS is off unless this is set.
  key_file: null # The private key, with no passphrase, unless it is in the same file.

outbound:
  # An HTTP proxy's URL, with any Basic login percent-encoded, or off. It applies to loopback too.
  proxy: null # Unset, HTTPS_PROXY, HTTP_PROXY and ALL_PROXY apply, and loopback is reached directly.
  # An entry may have a port, and a domain covers all below it. Names are not resolved to match a network.
  no_proxy: [] # Domains, addresses and networks that are reached directly, besides those in NO_PROXY.
  # Certificates are always verified. SSL_CERT_FILE and SSL_CERT_DIR replace the system's authorities.
  # REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and NODE_EXTRA_CA_CERTS add to them.
  ca_file: null # Certificate authorities in PEM form, trusted besides the system's.

# A web page is known by a foreign Origin, by Sec-Fetch-Site: cross-site or same-site, or by a browser's headers,
# such as Accept-Language, with a public name in Host. So a tool that copies those headers may need an entry too.
# Names under .localhost, .internal and .cluster.local are private.
allowed_origins: [] # Web pages that may call the agents' port, such as https://app.example.com.
# A profile's `runs` may match an id with or without its team. In forward mode a key cannot hold a colon.
client_keys: {} # Secret keys for the agents' port, by team. A team may have a list of them, to rotate one.

workers: 1 # Processes that `headway serve` runs. They cannot share the memory store.
shutdown:
  notice: null # How long new calls are still taken once readiness has turned false, for a balancer to notice.
  drain: 25s # How long calls in flight then get to finish.

# In a Redis URL, a percent-encoded user:password@ before the hosts is for the data servers. Its query takes:
#   username, password, db, client_name        As in redis-py. So is protocol, but RESP2 is always spoken.
#   socket_timeout, socket_connect_timeout     Seconds; 1 unless set.
#   sentinel_username, sentinel_password       The login for the Sentinels.
#   ssl_ca_certs, ssl_certfile, ssl_keyfile    With rediss: your own authority, and a client certificate.
#   ssl_check_hostname, ssl_cert_reqs          With rediss: false and none skip the checks.
# Certificates must cover the addresses that Sentinel or Cluster announce.
store: local # A file in the state folder. Or memory, or to share runs between machines a URL such as redis://.
secret: null # Keys the fingerprints. Unset, the store makes one and keeps it. Also HEADWAY_SECRET.

# A profile's mode beats this and HEADWAY_MODE, but not --observe.
mode: enforce # Or observe: judge and report, change nothing.
without_run_id: auto # Calls that state no run may be an ordinary application's. Or enforce, observe or reject.
on_error: open # When the store or the judge fails, calls flow. With closed, they are refused.
summaries: brief # A one-line summary of each result is stored. Or full, for debugging, or off.
# A name matches the end of a field's name in any spelling, so ssn covers customerSSN and X-Ssn.
redact_fields: [] # Further fields whose values are removed from recorded bodies and excerpts.
inspect_limit: 1MB # How much of a body is read. All of it is relayed.
conversation_limit: 64MB # The same for an LLM call or an MCP request, which must be read whole to be judged.
conversation_memory: 512MB # The total of such requests that one worker holds. Further ones pass unjudged.
log_format: text # Or json: every event is a line on standard error.
tracing: false # Export OpenTelemetry spans, to where the standard OTEL_* variables say.
plugins: [] # Installed plug-ins to use, by name.

alerts:
  # Make a secret with: echo "whsec_$(openssl rand -base64 32)"
  webhooks: [] # Each is a URL, or {url: ..., format: generic or slack, secret: ...}.
  delay: 2s # A finding that resolves within this time is not sent.
  dashboard_url: null # Where people reach the admin port, for the link in each alert.

# A model that is asked when the rules are in doubt, as in {url: http://localhost:11434/v1, model: NAME}.
# It also takes api_key, timeout (60s) and max_questions (20 a run).
review: off

runs: # In the local store, `headway run` keeps its runs for 90d unless idle_expiry is set, and at least a week.
  idle_expiry: 1h # A run is forgotten after this long without a call.
  halted_expiry: 7d # The same for a halted run. Each refusal renews it.
  notes_expiry: 90d # The notes added to a conversation are kept for this long after its last request.
  max_in_memory: 10000 # Runs that a process keeps in memory. The memory store forgets any more.

# A profile, an upstream and a tool may each have a `limits` section with these same keys.
limits:
  sensitivity: balanced # Or patient, or strict: how soon a loop or a repeated failure halts.

  # Set at any level, these two beat `sensitivity` at every level. They must fit in `window`.
  # Unset, these two follow `sensitivity`: 10 and 20 if balanced, 20 and 40 if patient, 4 and 7 if strict.
  # repeat_threshold: 10 # Identical calls that halt, whatever their answer. Other loop limits scale with it.
  # failure_cap: 20 # Times in a row that a tool may fail in the same way before it is halted.

  window: 100 # Steps that the detectors look back over, from 10 to 1000.
  credential_failures: 2 # Credential or credit failures in a row that stop an upstream.
  max_quiet_steps: 1000 # New actions in a row that may get only a familiar acknowledgement in a conversation.
  max_wait: 1h # How long a wait of 100 polls or more may find no change.
  watch: null # For how long a call may be asked again, at any pace, without counting as a loop.
  max_watch: 4h # The most time that a run may claim in all with the Headway-Watch header.
  cool_down: 5m # When a halt lapses if the run's id was inferred.
  on_stuck: stop # Or pause: wait for a person.
  hold: null # How long a call to a paused run waits for it to be resumed, before it is refused.
  # Under `headway run`, an unset hold is a day. Write `hold: off` to refuse at once.
  wrap_up: true # A stopped conversation gets one last turn, without tools, to say what it has.
  mark_failures: false # Tell the model that a failure inside a success, or a cut result, is not evidence.

  # Budgets are off unless set.
  max_steps: null # Tool calls, and separately requests to models. The retry of a failed request is free.
  max_run_time: null # Counted from the run's first call, waits included.
  max_time_without_progress: null # It never halts an exempt tool. Keep it below runs.idle_expiry.
  max_tokens: null # In and out, cached ones too.
  max_cost: null # US dollars.

# Caps on what runs spend together in one hour, day, week or month, in UTC. Each item is like
# {per: day, max_cost: 20} or {per: month, max_tokens: 50000000, each: team}. `each` is team or credential.
quotas: []

# What a run must have seen before the completion gate lets it through. Each item is like
# {tool: "search GET /logs", arguments: {service: "pay*"}, outcomes: [success, empty]}.
# `outcomes` is [success] unless set. The values of `arguments` are globs. For REST they are looked for in the
# query, the body, JSON-RPC params and GraphQL variables. `path` names the ids in the path, and `text` an
# argument that is plain text.
evidence: []

prices: # US dollars for a million tokens. These outrank the built-in prices.
  # "my-model-*": # The first glob that matches the model's name wins.
  #   input: 0.5 # Required.
  #   output: 2 # Required.
  #   cache_read: null # These two are the input price, unless set.
  #   cache_write: null

profiles:
  # example:
  #   runs: [] # Globs over run ids. With none, clients pick the profile by the Headway-Profile header.
  #   mode: null # The global mode, unless set.
  #   limits: {}
  #   evidence: [] # Required of these runs, besides the global evidence.

# A pattern is tried against a tool's name, such as Bash or GET /orders/{}, and against the real method and path.
# Case matters, and only * is special. A pattern that starts with / matches any method. An MCP resource matches
# resources/read or resources/read URI. A request to a model is named by its API and model, so "* gpt-4o*"
# matches one model's. The APIs are openai-chat, openai-responses, anthropic-messages, gemini,
# gemini-interactions, ollama-chat, ollama-generate, bedrock-converse and bedrock-invoke.
tools: # For the tools of any upstream, and an agent's own. Written as an upstream's below, and tried after those.
  # Read: {exempt: true}

upstreams:
  # short: https://api.example.com
  # example:
  #   url: https://api.example.com # It may have a path prefix. Only a stdio MCP server has none.
  #   protocol: auto # Recognised from the traffic. Or rest, mcp or llm.
  #   timeout: 10m # How long the upstream may stay silent.
  #   connect_timeout: 10s
  #   mode: enforce # As the rest of the run. Or observe: judge its calls, but never refuse or change one.
  #   trusted: false # Whether its Headway-Hint-* headers are believed.
  #   exempt: false # Forward and label its calls, but never judge them for loops. Budgets still count.
  #   limits: {}
  #   tools:
  #     "GET /exports/*": # The first pattern that matches a call wins.
  #       name: null # Calls that match are one tool of this name.
  #       exempt: null # The upstream's, unless set.
  #       limits: {}
  #       failed_when: null # These three are JMESPath over the body, tried in order whatever the status.
  #       pending_when: null
  #       empty_when: null
  #       ignore_fields: [] # Fields whose changes are not progress, in the arguments or the answer.
  #       # `revision` covers that field at any depth, and revision=7 in text. `header.revision` covers paths
  #       # that end in it, with * for one name. `items[].seen` covers every item; an index is an error.
