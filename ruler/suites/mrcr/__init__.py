"""The two published data sets that are called MRCR: OpenAI's and Google DeepMind's."""
