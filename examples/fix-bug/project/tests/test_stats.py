import unittest

from tally.stats import mean, median


class Stats(unittest.TestCase):
    def test_mean(self):
        assert mean([1, 2, 6]) == 3

    def test_median_of_an_odd_count(self):
        assert median([9, 1, 5]) == 5

    def test_median_of_an_even_count(self):
        assert median([4, 1, 3, 2]) == 2.5

    def test_median_leaves_its_input_alone(self):
        values = [3, 1, 2]
        median(values)
        assert values == [3, 1, 2]
