"""A trained model and its use.

forest          trees as flat arrays
ensemble        a forest with its features and its bias, and its file
predictor       sends rows down the trees
explanations    divides a row's score among its slots
"""
