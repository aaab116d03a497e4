from tests.engine.test_endpoints import *
