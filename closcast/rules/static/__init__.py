"""The rules that belong to no group, and what the rules of every group may assume of them."""
