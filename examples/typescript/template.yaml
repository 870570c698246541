AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: An HTTP handler that writes orders to Wadi, and a function that a trigger delivers them to

Parameters:
  WadiStack:
    Description: The name of Wadi's stack. Its TriggerArns must allow this stack's functions.
    Type: String
    Default: wadi
  ProducerPolicyArn:
    Description: That stack's ProducerPolicyArn output.
    Type: String

Globals:
  Function:
    Runtime: nodejs22.x
    CodeUri: .
    MemorySize: 256
    Timeout: 25

Resources:
  Orders:
    Type: Custom::WadiTopic
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${WadiStack}-ServiceToken"}
      ServiceTimeout: 300
      Partitions: 4

  Accept:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: esbuild, BuildProperties: {EntryPoints: [src/accept.ts]}}
    Properties:
      Handler: accept.handler
      FunctionUrlConfig: {AuthType: AWS_IAM}
      Policies: [!Ref ProducerPolicyArn]
      Environment:
        Variables:
          WADI_STACK: !Ref WadiStack
          TOPIC: !Ref Orders

  Ship:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: esbuild, BuildProperties: {EntryPoints: [src/ship.ts]}}
    Properties:
      Handler: ship.handler

  ShipOrders:
    Type: Custom::WadiTrigger
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${WadiStack}-ServiceToken"}
      ServiceTimeout: 300
      Topic: !Ref Orders
      Target: {Function: !GetAtt Ship.Arn}

Outputs:
  OrdersUrl:
    Value: !GetAtt AcceptUrl.FunctionUrl
