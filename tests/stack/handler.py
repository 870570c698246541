"""A user's function, for triggers. It keeps what each call accepted in a bucket, in order of arrival."""

import json
import os
import time

import boto3
from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes import KafkaEvent

s3 = boto3.client("s3")


def keep(shape, records):
    s3.put_object(Bucket=os.environ["BUCKET"], Key=f"{shape}/{time.time_ns()}", Body=json.dumps(records))


def handle(event, context):
    if "trigger" in event:
        return keep(event["trigger"], event["records"])

    accepted = []

    def accept(record):
        if record.json_value == "poison":
            raise ValueError("poison")
        key = record.decoded_key and record.decoded_key.decode()
        accepted.append(
            {"partition": record.partition, "offset": record.offset, "key": key, "value": record.json_value}
        )

    processor = BatchProcessor(EventType.Kafka, raise_on_entire_batch_failure=False)
    reply = process_partial_response(event, accept, processor, context)
    keep(KafkaEvent(event).event_source_arn.rpartition("/")[2], accepted)
    return reply
