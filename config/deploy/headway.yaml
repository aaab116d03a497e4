# yaml-language-server: $schema=../headway.schema.json
# What compose.yaml mounts. Addresses and secrets come from its environment.

upstreams:
  openai: https://api.openai.com
  anthropic: https://api.anthropic.com
