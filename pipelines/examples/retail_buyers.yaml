# Predicts which customers of a web shop will buy in the next 30 days, from its invoice lines alone.
# UCI Online Retail (Daqing Chen; CC BY 4.0), doi:10.24432/C5BW33. Save it as online-retail.csv, gzipped or not,
# in data/online-retail/ beside this file. The log ends in 2011, so ask as of then:
#   refit predict retail_buyers.yaml --as-of 2011-12-08
name: retail-buyers
data:
  events:
    orders:
      path: data/online-retail/online-retail.csv*
      key: CustomerID
      time: InvoiceDate
      where: Quantity > 0    # a cancellation is no purchase
  train: {predict: orders, within: 30d}
model:
  kind: gbdt
