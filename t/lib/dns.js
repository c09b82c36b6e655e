// A name server for nginx's resolver.
import dgram from 'node:dgram';
import { once } from 'node:events';

const LOOPBACK = '127.0.0.1';

/** An IPv6 address must have all of its eight groups. */
const bytesOf = (ip) =>
  ip.includes(':')
    ? ip.split(':').flatMap((group) => [parseInt(group, 16) >> 8, parseInt(group, 16) & 255])
    : ip.split('.');

function dnsAnswer(query, ips) {
  const type = query.readUInt16BE(query.length - 4);
  const records = ips
    .map(bytesOf)
    .filter(({ length }) => length === { 1: 4, 28: 16 }[type])
    .map((bytes) => [0xc0, 12, 0, type, 0, 1, 0, 0, 0, 1, 0, bytes.length, ...bytes]);
  const answer = Buffer.concat([query, Buffer.from(records.flat().map(Number))]);
  answer.writeUInt16BE(ips.length ? 0x8180 : 0x8183, 2); // recursive: no error, or no such name
  answer.writeUInt16BE(records.length, 6);
  return answer;
}

/**
 * A DNS server that gives `dns.ip`, one address or a list, for every name; `directive` points nginx
 * to it. `hold()` keeps its answers back until the function that it returns is called.
 */
export async function nameServer(lab, ip) {
  const socket = dgram.createSocket('udp4').unref();
  await once(socket.bind(0, LOOPBACK), 'listening');
  lab.services.push({ name: 'dns', kill: () => socket.close() });

  let held;
  const dns = {
    ip,
    address: `${LOOPBACK}:${socket.address().port}`,
    directive: `resolver ${LOOPBACK}:${socket.address().port} valid=1s ipv6=off;`,
    hold() {
      let release;
      held = new Promise((resolve) => (release = resolve));
      return release;
    },
  };
  socket.on('message', async (query, peer) => {
    await held;
    socket.send(dnsAnswer(query, [dns.ip].flat()), peer.port, peer.address);
  });
  return dns;
}
