from tests.proxy.test_decisions import *
