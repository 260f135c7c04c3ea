description: Book an order's delivery and charge for it. If either fails, neither stands.
parameters:
  properties:
    order: {type: string}
    day: {type: string, format: date}
    amount: {type: integer, minimum: 1}
    card: {type: string}
  required: [order, day, amount, card]
on_failure: undo

calls:
  - id: booking
    name: deliveries.book
    arguments: {order: {$param: order}, day: {$param: day}}

  - id: charge
    name: payments.charge
    after: booking
    arguments: {order: {$param: order}, amount: {$param: amount}, card: {$param: card}}
