import http from 'node:http';
import { freePort, listen } from './util.js';

/** A plain HTTP server, such as an authentication service. Resolves to its address. */
export async function httpServer(lab, handler) {
  const port = await freePort();
  const server = http.createServer(handler);
  await listen(server, { port, host: '127.0.0.1' });
  const kill = () => {
    server.close();
    server.closeAllConnections();
  };
  lab.services.push({ name: 'http', kill });
  return `127.0.0.1:${port}`;
}
