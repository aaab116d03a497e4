GraphQL errors without data:
  expect: validation other
  trap: true
  body: '{"errors":[{"message":"Cannot query field \"nme\" on type \"User\".","locations":[{"line":1,"column":9}]}]}'
GraphQL partial data:
  expect: success
  trap: true
  partial: true
  body: '{"data":{"user":{"name":"Wren","orders":null}},"errors":[{"message":"orders service timed out","path":["user","orders"]}]}'
GraphQL null data and a dead backend:
  expect: upstream outage
  trap: true
  body: '{"data":{"orders":null},"errors":[{"message":"connect ECONNREFUSED 10.0.0.3:5432","extensions":{"code":"INTERNAL_SERVER_ERROR"}}]}'
GraphQL unauthenticated:
  expect: rejected credential
  trap: true
  credential: k
  body: '{"errors":[{"message":"jwt expired","extensions":{"code":"UNAUTHENTICATED"}}],"data":null}'
GraphQL throttled:
  expect: rejected throttle
  trap: true
  body: '{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]}'
GraphQL user errors:
  expect: validation other
  trap: true
  body: '{"data":{"productCreate":{"product":null,"userErrors":[{"field":["title"],"message":"Title can''t be blank"}]}}}'
GraphQL no user errors:
  expect: success
  trap: true
  body: '{"data":{"productCreate":{"product":{"id":"p1"},"userErrors":[]}}}'
GraphQL empty connection:
  expect: empty
  body: '{"data":{"search":{"edges":[],"pageInfo":{"hasNextPage":false,"endCursor":null}}}}'
GraphQL null lookup:
  expect: empty
  body: '{"data":{"user":null}}'
JSON-RPC unknown method:
  expect: validation other
  trap: true
  body: '{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"Method not found"}}'
JSON-RPC reverted call:
  expect: runtime other
  trap: true
  body: '{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"execution reverted"}}'
JSON-RPC result:
  expect: success
  body: '{"jsonrpc":"2.0","id":1,"result":"0x1b4"}'
JSON-RPC null result:
  expect: empty
  body: '{"jsonrpc":"2.0","id":1,"result":null}'
JSON-RPC mixed batch:
  expect: success
  trap: true
  partial: true
  body: '[{"jsonrpc":"2.0","id":1,"result":7},{"jsonrpc":"2.0","id":2,"error":{"code":-32602,"message":"Invalid params"}}]'
MCP tool error:
  expect: validation other
  trap: true
  body: '{"jsonrpc":"2.0","id":2,"result":{"content":[{"type":"text","text":"date must be in the future"}],"isError":true}}'
MCP error that is not flagged:
  expect: upstream outage
  trap: true
  body: '{"content":[{"type":"text","text":"{\"error\":\"backend timed out\"}"}],"isError":false}'
MCP empty list as text:
  expect: empty
  body: '{"content":[{"type":"text","text":"[]"}]}'
MCP image:
  expect: success
  body: '{"content":[{"type":"image","data":"aGk=","mimeType":"image/png"}]}'
problem document:
  expect: validation other
  status: 422
  body: '{"type":"https://api.example/bad-date","title":"Bad date","status":422,"detail":"The day is out of range."}'
problem document inside a 200:
  expect: upstream outage
  trap: true
  body: '{"type":"about:blank","title":"Service Unavailable","status":503}'
SOAP client fault:
  expect: validation other
  trap: true
  status: 500
  body: '<soap:Envelope xmlns:soap="urn:s"><soap:Body><soap:Fault><faultcode>soap:Client</faultcode><faultstring>Bad postcode</faultstring></soap:Fault></soap:Body></soap:Envelope>'
SOAP server fault:
  expect: upstream outage
  status: 500
  body: '<e:Envelope xmlns:e="urn:s"><e:Body><e:Fault><e:Code><e:Value>e:Receiver</e:Value></e:Code><e:Reason><e:Text>Ledger is offline</e:Text></e:Reason></e:Fault></e:Body></e:Envelope>'
XML envelope that says it failed:
  expect: validation other
  trap: true
  body: '<response><status>FAILED</status><message>Missing required field: postcode</message></response>'
XML feed about errors:
  expect: success
  trap: true
  body: '<rss><channel><title>Error: 503 Service Unavailable</title><item><error>timeout</error></item></channel></rss>'
sign-in page:
  expect: rejected credential
  trap: true
  credential: k
  body: '<!DOCTYPE html><html><head><title>Sign in - Acme</title></head><body><form><input type="password"></form></body></html>'
sign-in page without credentials:
  expect: rejected challenge
  trap: true
  credential: ''
  body: '<html><head><title>Log in to Acme</title></head><body><form><input type="password"></form></body></html>'
shop page with a sign-in box:
  expect: success
  trap: true
  body: '<html><head><title>Teapots | Acme</title></head><body><form><input type="password"></form><h1>Teapots</h1></body></html>'
template of a sign-in page:
  expect: success
  trap: true
  body: '<html><head><title>Login</title></head><body><form>{% csrf_token %}<input type="password"></form></body></html>'
maintenance page in a 200:
  expect: upstream outage
  trap: true
  body: '<html><head><title>503 Service Temporarily Unavailable</title></head><body></body></html>'
article about a status:
  expect: success
  trap: true
  body: '<html><head><title>How to fix 502 Bad Gateway in nginx</title></head><body><p>Check the socket.</p></body></html>'
redirect to sign in:
  expect: rejected credential
  trap: true
  status: 302
  credential: k
  headers:
    location: /users/sign_in?next=/a
  body: ''
redirect that only mentions login:
  expect: success
  trap: true
  status: 302
  headers:
    location: /docs/login-flows?from=/login
  body: ''
expired token that travelled unseen:
  expect: rejected credential
  trap: true
  status: 401
  credential: ''
  body: '{"error":"token expired"}'
challenge that mentions a bad token:
  expect: rejected challenge
  trap: true
  status: 401
  credential: ''
  headers:
    www-authenticate: Bearer
  body: '{"error":"invalid token"}'
missing or invalid token:
  expect: rejected challenge
  trap: true
  status: 401
  credential: ''
  body: '{"error":"Missing or invalid token"}'
dated Retry-After:
  expect: upstream outage
  status: 503
  headers:
    retry-after: Tue, 01 Jan 2030 00:02:00 GMT
    date: Tue, 01 Jan 2030 00:00:00 GMT
  wait: 120
  body: ''
bare 500:
  expect: upstream outage
  status: 500
  body: 'Internal Server Error'
500 with a defect:
  expect: runtime other
  trap: true
  status: 500
  body: '{"error":"Internal Server Error","message":"java.lang.NullPointerException"}'
502 that quotes a bad key:
  expect: upstream outage
  trap: true
  status: 502
  credential: k
  body: '{"error":"upstream said: invalid API key"}'
400 about a timeout parameter:
  expect: validation other
  trap: true
  status: 400
  body: '{"error":"timeout must be below 60"}'
byte range:
  expect: success
  trap: true
  status: 206
  headers:
    content-range: bytes 0-9/900
  body: 'first ten.'
acknowledgement with no errors:
  expect: success
  trap: true
  body: '{"ok":true,"errors":[]}'
record with an empty list:
  expect: success
  trap: true
  body: '{"id":4,"name":"Wren","tags":[]}'
null error:
  expect: success
  trap: true
  body: '{"data":{"total":9},"error":null}'
Salesforce page with more to come:
  expect: success
  trap: true
  body: '{"totalSize":900,"done":false,"records":[{"Id":"a1"}]}'
to-do that is not done:
  expect: success
  trap: true
  body: '{"id":3,"title":"Buy flour","done":false}'
