from tests.proxy.test_rules import *
