site: north-farm
timezone: Europe/Amsterdam
species: cattle
archive: s3://nvr/north-farm
output: s3://reports/penwatch
model: models:/mounting@champion
cameras:
  barn-1:
    files: "**/ch01_*"
    pens:
      heifers: [[0, 0], [1, 0], [1, 1], [0, 1]]
