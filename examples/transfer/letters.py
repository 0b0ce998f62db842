"""A task to mix into training: copy a string of letters, where the main task has digits.

c a d =  ->  c a d <end>
"""

import outrange


class CopyLetters(outrange.LengthTask):
    input_names = "abcdefghij"

    def answers(self, inputs):
        return inputs
