"""The default method: predict the concept, fold it away, refine on the rate, add noise."""
