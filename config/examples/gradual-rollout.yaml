# yaml-language-server: $schema=../headway.schema.json
# Observe every agent, and enforce for those whose verdicts you have come to trust.

mode: observe

profiles:
  nightly: # Nobody watches these runs, so halt early.
    runs: ["nightly-*", "backfill-*"]
    mode: enforce
    limits:
      sensitivity: strict
      max_time_without_progress: 15m

  supervised: # For clients that send "Headway-Profile: supervised".
    mode: enforce
    limits:
      on_stuck: pause

upstreams:
  search: https://search.example.com
  tickets: https://tickets.example.com/api
