image: { shortest: 320, longest: 640, mean: [103.53, 116.28, 123.675], flip: true }
# Every labelled person counts, with the box as it was drawn.
people: { aspect: 0, least_height: 0, margin: 0 }
proposals: { for_training: 300 }
forest:
  trees: [32, 64, 128, 256]
  positive_overlap: 0.6
  first_negatives: 4000
  hard_negatives: 1000
