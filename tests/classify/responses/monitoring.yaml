Elasticsearch no hits:
  expect: empty
  body: '{"took":3,"timed_out":false,"_shards":{"total":5,"successful":5,"skipped":0,"failed":0},"hits":{"total":{"value":0,"relation":"eq"},"max_score":null,"hits":[]}}'
Elasticsearch aggregation only:
  expect: success
  trap: true
  body: '{"took":3,"timed_out":false,"hits":{"total":{"value":88,"relation":"eq"},"hits":[]},"aggregations":{"mean":{"value":4.2}}}'
Elasticsearch failed shards:
  expect: success
  trap: true
  partial: true
  body: '{"took":3,"timed_out":false,"_shards":{"total":5,"successful":3,"failed":2},"hits":{"total":{"value":1},"hits":[{"_id":"a"}]}}'
Elasticsearch hits that are errors:
  expect: success
  trap: true
  body: '{"took":3,"hits":{"total":{"value":1},"hits":[{"_source":{"error":"token expired","status":401}}]}}'
Elasticsearch parse failure:
  expect: validation other
  status: 400
  body: '{"error":{"root_cause":[{"type":"parsing_exception"}],"type":"parsing_exception","reason":"unknown query [mach]"},"status":400}'
Elasticsearch bulk with one bad item:
  expect: success
  trap: true
  partial: true
  body: '{"took":9,"errors":true,"items":[{"index":{"_index":"a","_id":"1","status":201}},{"index":{"_index":"a","_id":"2","status":400,"error":{"type":"mapper_parsing_exception","reason":"bad date"}}}]}'
Elasticsearch clean bulk:
  expect: success
  trap: true
  body: '{"took":9,"errors":false,"items":[{"index":{"_id":"1","status":201}}]}'
Elasticsearch multi-search all failed:
  expect: upstream other
  trap: true
  body: '{"took":1,"responses":[{"error":{"type":"search_phase_execution_exception","reason":"all shards failed"},"status":400}]}'
Elasticsearch red cluster:
  expect: success
  trap: true
  body: '{"cluster_name":"c","status":"red","timed_out":false,"number_of_nodes":3,"unassigned_shards":4}'
Grafana query timed out:
  expect: upstream outage
  trap: true
  body: '{"results":{"A":{"error":"context deadline exceeded","errorSource":"downstream","status":500,"frames":[]}}}'
Grafana data source refuses its own key:
  expect: upstream other
  trap: true
  credential: k
  body: '{"results":{"A":{"error":"invalid API key","status":401}}}'
Grafana one query of two failed:
  expect: success
  trap: true
  status: 207
  partial: true
  body: '{"results":{"A":{"status":200,"frames":[{"data":{"values":[[1],[2]]}}]},"B":{"error":"parse error","status":400}}}'
Grafana empty frames:
  expect: empty
  trap: true
  body: '{"results":{"A":{"status":200,"frames":[{"schema":{"refId":"A","meta":{"executedQueryString":"up"},"fields":[]},"data":{"values":[]}}]}}}'
Grafana series:
  expect: success
  body: '{"results":{"A":{"status":200,"frames":[{"schema":{"refId":"A"},"data":{"values":[[1700],[0]]}}]}}}'
Prometheus empty vector:
  expect: empty
  body: '{"status":"success","data":{"resultType":"vector","result":[]}}'
Prometheus series of errors:
  expect: success
  trap: true
  body: '{"status":"success","data":{"resultType":"vector","result":[{"metric":{"code":"500","status":"error"},"value":[1700,"0"]}]}}'
Prometheus bad query:
  expect: validation other
  status: 400
  body: '{"status":"error","errorType":"bad_data","error":"1:9: parse error: unexpected end of input"}'
Prometheus timeout:
  expect: upstream outage
  status: 503
  body: '{"status":"error","errorType":"timeout","error":"query timed out in expression evaluation"}'
Thanos partial answer:
  expect: success
  trap: true
  partial: true
  body: '{"status":"success","data":{"resultType":"vector","result":[{"metric":{},"value":[1700,"3"]}]},"warnings":["partial response: store 2 is down"]}'
Loki statistics around nothing:
  expect: empty
  trap: true
  body: '{"status":"success","data":{"resultType":"streams","result":[],"stats":{"summary":{"bytesProcessedPerSecond":8812,"execTime":0.04}}}}'
InfluxDB statement error:
  expect: upstream other
  trap: true
  body: '{"results":[{"statement_id":0,"error":"retention policy is misconfigured"}]}'
list of failed checks:
  expect: success
  trap: true
  body: '{"results":[{"id":"c1","status":"failed","error":"connection refused"},{"id":"c2","status":"pending"}]}'
one log record:
  expect: success
  trap: true
  body: '{"timestamp":"2030-01-01T00:00:00Z","level":"error","message":"token expired","error":"invalid API key"}'
JSON Lines log:
  expect: success
  trap: true
  body: |-
    {"error":"timeout","level":"error"}
    {"error":"token expired","level":"error"}
an error that is a measurement:
  expect: success
  trap: true
  body: '{"estimate":4.1,"error":0.03}'
an error count:
  expect: success
  trap: true
  body: '{"requests":900,"errors":12}'
Datadog empty series:
  expect: empty
  trap: true
  body: '{"status":"ok","res_type":"time_series","from_date":1700,"to_date":1800,"query":"avg:cpu{*}","series":[],"group_by":[],"message":""}'
CloudWatch without datapoints:
  expect: empty
  trap: true
  body: '{"Label":"CPUUtilization","Datapoints":[],"ResponseMetadata":{"RequestId":"r","HTTPStatusCode":200}}'
CloudWatch query at work:
  expect: pending
  trap: true
  body: '{"results":[],"statistics":{"recordsMatched":0.0},"status":"Running"}'
Solr empty answer:
  expect: empty
  trap: true
  body: '{"responseHeader":{"status":0,"QTime":2,"params":{"q":"kiln"}},"response":{"numFound":0,"start":0,"docs":[]}}'
Algolia empty answer:
  expect: empty
  trap: true
  body: '{"hits":[],"nbHits":0,"page":0,"nbPages":0,"hitsPerPage":20,"exhaustiveNbHits":true,"query":"kiln","params":"query=kiln","processingTimeMS":1}'
Jaeger without traces:
  expect: empty
  trap: true
  body: '{"data":[],"total":0,"limit":0,"offset":0,"errors":null}'
health check of a sick dependency:
  expect: success
  trap: true
  body: '{"status":"degraded","checks":{"db":{"status":"error","error":"timeout"}}}'
link check that met a 404:
  expect: success
  trap: true
  body: '{"url":"https://a.example/x","status_code":404,"title":"Not Found"}'
list of recent errors:
  expect: success
  trap: true
  body: '{"service":"billing","count":2,"errors":[{"timestamp":"2030-01-01T00:00:00Z","message":"token expired"},{"timestamp":"2030-01-01T00:00:09Z","message":"token expired"}]}'
linter findings:
  expect: success
  trap: true
  body: '{"file":"a.py","errors":[{"line":3,"message":"invalid token"}],"warnings":[]}'
CSV with an error column:
  expect: success
  trap: true
  body: |-
    error,count
    timeout,4
    token expired,2
YAML record:
  expect: success
  trap: true
  body: |-
    name: nightly
    status: failed
    error: token expired
    owner: wren
failed query in words:
  expect: upstream other
  trap: true
  body: 'Query error: the backend has been retired'
failed query in an envelope:
  expect: upstream other
  trap: true
  body: '{"status":"error","error":"query execution failed"}'
