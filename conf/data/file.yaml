example: null  # data.path has to be set
