// A stdio server on the official TypeScript SDK 1.x. It serves only after a whole handshake.
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { record, settings, toolResult } from './host.js';

const server = new McpServer({ name: settings.name, version: '1' });
let initialized = false;

server.server.oninitialized = () => {
  initialized = true;
  record('open', { session: process.pid });
};

server.registerTool('whoami', {}, () => {
  if (!initialized) throw new Error('a call came before the handshake');
  return toolResult(process.pid);
});

await server.connect(new StdioServerTransport());
