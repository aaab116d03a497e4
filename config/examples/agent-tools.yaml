# yaml-language-server: $schema=../headway.schema.json
# One agent with a search API and a CRM, on a developer's machine.

limits:
  max_steps: 500
  max_run_time: 1h30m

upstreams:
  search:
    url: https://search.example.com/v1
    limits:
      max_steps: 100 # Searches cost money: at most 100 of the run's 500 steps.

  crm:
    url: https://crm.example.com
    timeout: 2 min
    tools:
      /health:
        exempt: true
      "GET /exports/*":
        name: export-status
        pending_when: "phase == 'assembling'"
        ignore_fields: [polled_at, worker]
        limits:
          max_wait: 3h
      "POST /query":
        failed_when: "result.code != `0`"
        empty_when: "result.matched == `0`"
      "POST /emails":
        limits:
          max_steps: 20
