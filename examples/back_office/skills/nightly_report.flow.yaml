description: Report the shop's balance and the deliveries that are booked.
calls:
  - {id: balance, name: payments.balance}
  - {id: deliveries, name: deliveries.by_day}
