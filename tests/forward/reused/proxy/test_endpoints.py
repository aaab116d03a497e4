from tests.proxy.test_endpoints import *
