# Recommends products to the customers of a web shop, from its invoice lines (UCI Online Retail).
name: retail
data:
  train: ../../../shared/data/online-retail/online-retail.csv.gz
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
slices: [Country]
