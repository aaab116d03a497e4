# yaml-language-server: $schema=../headway.schema.json
# Several proxies that share their runs through Redis, with secrets from the environment.

listen: 0.0.0.0:8787 # The proxy port has no authentication: keep it on a private network.
admin:
  listen: 0.0.0.0:8788
  token: ${HEADWAY_ADMIN_TOKEN}

store: ${REDIS_URL:-redis://localhost:6379/0}
secret: ${HEADWAY_SECRET}
on_error: closed
summaries: "off"

limits:
  max_steps: ${MAX_STEPS:-2000}

upstreams:
  orders: &internal
    url: https://orders.example.com
    trusted: true
    timeout: 30s
  billing:
    <<: *internal
    url: https://billing.example.com
    limits:
      credential_failures: 1
