// A sessionless server on the official TypeScript SDK 2.x, which also serves older clients.
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { record, serve, settings, toolResult } from './host.js';

const inputSchema = z.object({ tag: z.string().optional(), text: z.string().optional() });

function createServer() {
  const server = new McpServer({ name: settings.name, version: '1' });
  for (const tool of ['whoami', 'echo']) {
    server.registerTool(tool, { inputSchema }, ({ tag, text }) => {
      record('call', { tool, tag });
      return toolResult(undefined, { text });
    });
  }
  return server;
}

serve(toNodeHandler(createMcpHandler(createServer)));
