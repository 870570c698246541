import sys

from wadi_client import Client

url = sys.argv[1]

wadi = Client(url)
wadi.send("orders", {"total": 12}, key="ann")
with wadi.producer() as producer:
    producer.send("orders", {"total": 13}, key="bob")
for record in wadi.consume("orders", group="billing", until_end=True):
    print(record.partition, record.offset, record.key, record.value)
