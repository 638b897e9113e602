"""Prints the event in $DELIVERY, or null if its signature is wrong."""

import json
import os

from standardwebhooks import Webhook, WebhookVerificationError

delivery = json.loads(os.environ["DELIVERY"])
try:
    event = Webhook(delivery["secret"]).verify(delivery["body"], delivery["headers"])
except WebhookVerificationError:
    event = None
print(json.dumps(event))
