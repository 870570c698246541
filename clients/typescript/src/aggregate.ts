// The Kinesis Producer Library's format for many records in one: F3 89 9A C2, a protobuf, and the protobuf's MD5.
import { WadiError } from "./error.js";

const MAGIC = [0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_BYTES = 16;
const SHIFTS = [7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21];

function damaged(why: string): WadiError {
  return new WadiError("damaged", `a Kinesis aggregate is damaged: ${why}`);
}

/** RFC 1321. Web Crypto has no MD5. */
function md5(bytes: Uint8Array): Uint8Array {
  const sines = Int32Array.from({ length: 64 }, (_, step) => Math.abs(Math.sin(step + 1)) * 2 ** 32);
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / 64) * 64);
  const words = new DataView(padded.buffer);
  padded.set(bytes);
  padded[bytes.length] = 0x80;
  words.setBigUint64(padded.length - 8, BigInt(bytes.length) * 8n, true);
  const state = Int32Array.of(0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476);
  for (let block = 0; block < padded.length; block += 64) {
    let [a = 0, b = 0, c = 0, d = 0] = state;
    for (let step = 0; step < 64; step++) {
      const round = step >> 4;
      const mixed =
        round === 0 ? (b & c) | (~b & d) : round === 1 ? (d & b) | (~d & c) : round === 2 ? b ^ c ^ d : c ^ (b | ~d);
      const word = round === 0 ? step : round === 1 ? 5 * step + 1 : round === 2 ? 3 * step + 5 : 7 * step;
      const sum = (a + mixed + sines[step]! + words.getInt32(block + (word % 16) * 4, true)) | 0;
      const shift = SHIFTS[round * 4 + (step % 4)]!;
      a = d;
      d = c;
      c = b;
      b = (b + ((sum << shift) | (sum >>> (32 - shift)))) | 0;
    }
    state.set([a, b, c, d].map((word, index) => word + state[index]!));
  }
  return Uint8Array.from({ length: DIGEST_BYTES }, (_, at) => state[at >> 2]! >>> ((at % 4) * 8));
}

/** The contents of each length-delimited field that has this number. */
function fields(message: Uint8Array, number: number): Uint8Array[] {
  const found: Uint8Array[] = [];
  let at = 0;
  const varint = (): number => {
    for (let value = 0, scale = 1; scale <= 2 ** 63; scale *= 128) {
      const byte = message[at++];
      if (byte === undefined) break;
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw damaged("a number has no end");
  };
  while (at < message.length) {
    const [tag, length] = [varint(), varint()];
    if (tag % 8 === 0) continue;
    if (tag % 8 !== 2 || length > message.length - at) throw damaged("a field cannot be read");
    if (tag === number * 8 + 2) found.push(message.subarray(at, at + length));
    at += length;
  }
  return found;
}

/** The parts of a stream's record. One that is not an aggregate is its own only part. */
export function unpack(data: Uint8Array): Uint8Array[] {
  if (data.length < MAGIC.length + DIGEST_BYTES || MAGIC.some((byte, at) => data[at] !== byte)) return [data];
  const [body, digest] = [data.subarray(MAGIC.length, -DIGEST_BYTES), data.subarray(-DIGEST_BYTES)];
  if (md5(body).some((byte, at) => digest[at] !== byte)) throw damaged("it fails its checksum");
  return fields(body, 3).flatMap((part) => fields(part, 3));
}
