name: guided
slack: null  # the search's own default
