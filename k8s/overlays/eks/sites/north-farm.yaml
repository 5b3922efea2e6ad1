site: north-farm
timezone: Europe/Amsterdam
species: cattle
archive: s3://example-archive/north-farm
output: s3://example-reports  # Bucket only: Athena and the IAM policies expect no prefix.
model: models:/mounting@champion
cameras:
  barn-1:
    files: "**/ch01_*"
    pens:
      heifers: [[0, 0], [1, 0], [1, 1], [0, 1]]
