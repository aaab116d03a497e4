Slack revoked token:
  expect: rejected credential
  trap: true
  credential: k
  body: '{"ok":false,"error":"token_revoked"}'
Slack invalid auth:
  expect: rejected credential
  trap: true
  credential: k
  body: '{"ok":false,"error":"invalid_auth"}'
Slack without a token:
  expect: rejected challenge
  trap: true
  credential: ''
  body: '{"ok":false,"error":"not_authed"}'
Slack missing scope:
  expect: rejected resource
  trap: true
  body: '{"ok":false,"error":"missing_scope","needed":"chat:write","provided":"identify"}'
Slack unknown channel:
  expect: empty
  trap: true
  body: '{"ok":false,"error":"channel_not_found"}'
Slack bad arguments:
  expect: validation other
  trap: true
  body: '{"ok":false,"error":"invalid_arguments","response_metadata":{"messages":["[ERROR] missing required field: channel"]}}'
Slack throttle:
  expect: rejected throttle
  status: 429
  headers:
    retry-after: '30'
  wait: 30
  body: '{"ok":false,"error":"ratelimited"}'
Slack message about an error:
  expect: success
  trap: true
  body: '{"ok":true,"channel":"C01","ts":"1700.01","message":{"type":"message","text":"Error: invalid API key"}}'
Slack empty history:
  expect: empty
  body: '{"ok":true,"messages":[],"has_more":false,"pin_count":0,"response_metadata":{"next_cursor":""}}'
Slack empty search:
  expect: empty
  trap: true
  body: '{"ok":true,"query":"otters","messages":{"total":0,"matches":[],"pagination":{"page":1,"per_page":20},"paging":{"count":20,"total":0}}}'
Slack warning:
  expect: success
  trap: true
  body: '{"ok":true,"warning":"missing_charset","response_metadata":{"warnings":["missing_charset"]}}'
GitHub bad credentials:
  expect: rejected credential
  status: 401
  credential: k
  body: '{"message":"Bad credentials","documentation_url":"https://docs.example/rest","status":"401"}'
GitHub anonymous call:
  expect: rejected challenge
  trap: true
  status: 401
  credential: ''
  body: '{"message":"Requires authentication","status":"401"}'
GitHub primary limit:
  expect: rejected throttle
  trap: true
  status: 403
  headers:
    x-ratelimit-remaining: '0'
    x-ratelimit-reset: '1900000600'
  wait: 600
  body: '{"message":"API rate limit exceeded for user ID 7."}'
GitHub secondary limit:
  expect: rejected throttle
  trap: true
  status: 403
  headers:
    retry-after: '60'
    x-ratelimit-remaining: '4100'
    x-ratelimit-reset: '1900003000'
  wait: 60
  body: '{"message":"You have exceeded a secondary rate limit."}'
GitHub token lacks access:
  expect: rejected resource
  trap: true
  status: 403
  credential: k
  headers:
    x-ratelimit-remaining: '4100'
    x-ratelimit-reset: '1900003000'
  body: '{"message":"Resource not accessible by personal access token","status":"403"}'
GitHub missing repository:
  expect: empty
  status: 404
  is_error: true
  body: '{"message":"Not Found","status":"404"}'
GitHub validation:
  expect: validation other
  status: 422
  body: '{"message":"Validation Failed","errors":[{"resource":"Issue","field":"title","code":"missing_field"}]}'
GitHub label exists:
  expect: rejected resource
  trap: true
  status: 422
  body: '{"message":"Validation Failed","errors":[{"resource":"Label","code":"already_exists","field":"name"}]}'
GitHub empty search:
  expect: empty
  body: '{"total_count":0,"incomplete_results":false,"items":[]}'
GitHub incomplete search:
  expect: success
  partial: true
  body: '{"total_count":41,"incomplete_results":true,"items":[{"id":1,"name":"kiln"}]}'
GitHub issue about a 401:
  expect: success
  trap: true
  body: '{"id":9,"number":12,"title":"401 Unauthorized: token expired","state":"open","body":"Error: invalid API key","labels":[],"user":{"login":"wren"}}'
GitHub failed runs in a list:
  expect: success
  trap: true
  body: '{"total_count":1,"workflow_runs":[{"id":3,"status":"completed","conclusion":"failure"}]}'
GitHub run in progress:
  expect: pending
  body: '{"id":3,"name":"CI","head_branch":"main","head_sha":"ab12","run_number":5,"event":"push","status":"in_progress","conclusion":null}'
GitHub statistics being computed:
  expect: pending
  status: 202
  body: '{}'
GitHub no content:
  expect: success
  status: 204
  read_only: true
  body: ''
GitHub not modified:
  expect: success
  status: 304
  read_only: true
  body: ''
Jira ticket in progress:
  expect: success
  trap: true
  body: '{"key":"OPS-4","summary":"Rotate keys","status":"In Progress","assignee":"wren","priority":"High"}'
Jira bad query:
  expect: validation other
  status: 400
  body: '{"errorMessages":["Field ''sprnt'' does not exist."],"errors":{}}'
Jira empty search:
  expect: empty
  body: '{"expand":"schema,names","startAt":0,"maxResults":50,"total":0,"issues":[]}'
Telegram flood wait:
  expect: rejected throttle
  trap: true
  status: 429
  wait: 14
  body: '{"ok":false,"error_code":429,"description":"Too Many Requests: retry after 14","parameters":{"retry_after":14}}'
Notion bad body:
  expect: validation other
  trap: true
  status: 400
  body: '{"object":"error","status":400,"code":"validation_error","message":"body.parent.page_id should be a valid uuid"}'
Notion empty search:
  expect: empty
  body: '{"object":"list","results":[],"next_cursor":null,"has_more":false,"type":"page_or_database","page_or_database":{},"request_id":"r1"}'
GitLab job that failed:
  expect: success
  trap: true
  body: '[{"id":8,"status":"failed","stage":"test","failure_reason":"script_failure"}]'
GitHub commit status:
  expect: pending
  trap: true
  body: '{"state":"pending","statuses":[],"sha":"ab12","total_count":0}'
GitHub comment that reads like an error:
  expect: success
  trap: true
  body: '{"id":5,"body":"Error: rate limit exceeded","user":{"login":"wren"}}'
GitHub merge:
  expect: success
  trap: true
  body: '{"sha":"ab12","merged":true,"message":"Pull Request successfully merged"}'
commit whose message is an error:
  expect: success
  trap: true
  body: '{"sha":"ab12","message":"Invalid API key: show a clear message"}'
GitHub comparison without commits:
  expect: success
  trap: true
  body: '{"status":"identical","ahead_by":0,"behind_by":0,"base_commit":{"sha":"ab12"},"commits":[],"files":[]}'
Discord global limit:
  expect: rejected throttle
  trap: true
  status: 429
  wait: 2.5
  body: '{"message":"You are being rate limited.","retry_after":2.5,"global":true}'
Slack deactivated user:
  expect: runtime other
  trap: true
  credential: k
  body: '{"ok":false,"error":"user_disabled"}'
Sentry event:
  expect: success
  trap: true
  body: '{"id":"e1","type":"error","title":"AuthError","message":"Invalid API key","errors":[{"type":"js_no_source"}],"culprit":"app.js","platform":"node"}'
Twilio undelivered message:
  expect: success
  trap: true
  body: '{"sid":"SM1","to":"+15550100","from":"+15550101","body":"hi","status":"undelivered","error_code":30003,"error_message":"Unreachable handset","price":null}'
Gmail empty list:
  expect: empty
  body: '{"resultSizeEstimate":0}'
Graph empty collection:
  expect: empty
  body: '{"@odata.context":"https://graph.example/$metadata#users","value":[]}'
WeChat error code:
  expect: rejected credential
  trap: true
  body: '{"errcode":42001,"errmsg":"access_token expired"}'
WeChat success code:
  expect: success
  trap: true
  body: '{"errcode":0,"errmsg":"ok"}'
vendor code with a message:
  expect: validation other
  trap: true
  body: '{"code":10002,"msg":"invalid parameter: city","data":null}'
vendor success code:
  expect: success
  trap: true
  body: '{"code":0,"msg":"success","data":{"city":"Eskdale"}}'
