"""Rule-based generation of referring expressions, for synthetic shapes and labelled boxes."""
