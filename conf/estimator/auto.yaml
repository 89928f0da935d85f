# No model is named: the search chooses among linear, kernel and tree models.
