# Which capital letter is it? UCI Letter Recognition (Slate, 1991; CC BY 4.0), doi:10.24432/C5ZP40.
# Get letter-recognition.data from https://archive.ics.uci.edu/dataset/59/letter+recognition and put it in
# data/letter/ beside this file.
name: letter
data:
  train: data/letter/letter-recognition.data
  columns: [letter, x_box, y_box, width, height, on_pixels, x_bar, y_bar, x2_bar, y2_bar, xy_bar, x2y_bar, xy2_bar,
            x_edge, x_edge_y, y_edge, y_edge_x]
model:
  kind: gbdt
  label: letter
gate:
  accuracy: {min: 0.95}
