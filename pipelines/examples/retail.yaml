# Recommends products to the customers of a web shop, from its invoice lines.
# UCI Online Retail (Daqing Chen; CC BY 4.0), doi:10.24432/C5BW33. Save it as online-retail.csv, gzipped or not,
# in data/online-retail/ beside this file.
name: retail
data:
  train: data/online-retail/online-retail.csv*
  where: Quantity > 0        # no cancellations. Lines without a customer are left out anyway
  time: InvoiceDate
  holdout: 28d               # judge on the last four weeks, and tune on the four before them
  half_life: 60d             # an order of two months ago counts half
model:
  kind: wals
  row: CustomerID
  column: StockCode
  value: Quantity
  never_recommend: [POST, DOT, C2, M, BANK CHARGES]   # postage, carriage and manual entries
