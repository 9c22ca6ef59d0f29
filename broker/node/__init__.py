"""What every broker does on its own node: it has a launcher run the tasks, and reports on them."""
