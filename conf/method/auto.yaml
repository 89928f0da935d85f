# The guided search, for every estimator.
name: guided
slack: null  # the search's own default
