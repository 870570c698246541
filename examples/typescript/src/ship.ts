// Gets each customer's orders in order. An order can come again, and does if this throws.
import { triggerHandler } from "wadi-client";

export const handler = triggerHandler<{ item: string }>(({ key, value }) => {
  console.log("shipping %j to %j", value.item, key);
});
