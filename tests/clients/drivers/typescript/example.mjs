import { Client } from "wadi-client";

const url = process.argv[2];

const wadi = new Client({ url });
await wadi.send("orders", { total: 12 }, { key: "ann" });
for await (const record of wadi.consume("orders", { group: "billing", untilEnd: true })) console.log(record.key, record.value);
