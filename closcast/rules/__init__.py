"""From groups to rule tables that fit their budgets, and the walk that checks them."""
