from tests.engine.test_rules import *
