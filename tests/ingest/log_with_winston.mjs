// Logs three entries through winston's HTTP transport, whose options are the argument.
import winston from "winston";

const transport = new winston.transports.Http(JSON.parse(process.argv[2]));
transport.on("warn", (error) => {
  throw error;
});
const logger = winston.createLogger({ transports: [transport] });
logger.info("signed in", { user: "ann" });
logger.warn("naïve\nsecond line", { user: "bob" });
logger.error("failed", { user: "ann", codes: [1, 2] });
