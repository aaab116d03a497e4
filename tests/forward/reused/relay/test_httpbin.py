# The others are about rewritten addresses.
from tests.relay.test_httpbin import httpbin, test_httpbin_answers_the_same_through_the_proxy
