version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    opt:
      - outputServices=grpc-js
      - esModuleInterop=true
      - importSuffix=.js
      - stringEnums=true
      - removeEnumPrefix=true
      - useExactTypes=false
