from tests.engine.test_budgets import *
